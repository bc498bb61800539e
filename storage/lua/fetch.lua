#!lua flags=no-writes
-- Reads some fields of many records.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    the most bytes to reply with, 1 if the first record is wanted even if it is larger,
--           the number of fields, the fields (the version first), and then the ids
--   reply   a list with each record's values, or nil for an id that has no record
--
-- The list stops early once it is large, and the caller asks again for the rest. It is sent as one
-- MessagePack string, which both sides handle faster than thousands of small replies.
--include keys
local NIL = cjson.null -- It is packed as nil, and leaves no hole in a list.
local STEP_BYTES = 524288 -- `reader.py` sizes its steps by the same number.

local records = record_key(KEYS[2], '')
local allowance, first_is_wanted, count = tonumber(ARGV[1]), ARGV[2] == '1', tonumber(ARGV[3])
local fields = {unpack(ARGV, 4, count + 3)}
local reply, bytes = {}, 0
for i = count + 4, #ARGV do
  local values = redis.call('HMGET', records .. ARGV[i], unpack(fields))
  if values[1] then
    for j = 2, count do
      if values[j] then bytes = bytes + #values[j] else values[j] = NIL end
    end
  end
  if bytes > allowance and (reply[1] or not first_is_wanted) then break end
  reply[#reply + 1] = values[1] and values or NIL
  if bytes > STEP_BYTES then break end
end
return cmsgpack.pack(reply)
