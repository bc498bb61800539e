#!lua flags=no-writes
-- HMGET for many records. ARGV: the number of fields, the fields (the version first), the ids.
-- Stops early once the reply is large, and the caller asks again for the rest. The reply is one
-- MessagePack string, which both sides handle faster than thousands of small replies.
local STEP_BYTES = 524288
local NIL = cjson.null -- packs as nil, and leaves no hole in a list

local call, records = redis.call, KEYS[2] .. 'r:'
local count = tonumber(ARGV[1])
local fields = {unpack(ARGV, 2, count + 1)}
local reply, bytes = {}, 0
for i = count + 2, #ARGV do
  local values = call('HMGET', records .. ARGV[i], unpack(fields))
  if values[1] then
    for j = 2, count do
      if values[j] then bytes = bytes + #values[j] else values[j] = NIL end
    end
  end
  reply[#reply + 1] = values[1] and values or NIL
  if bytes > STEP_BYTES then break end
end
return cmsgpack.pack(reply)
