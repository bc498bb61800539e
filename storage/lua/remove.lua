#!lua flags=allow-oom
-- Removes records with their index entries.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    pairs of an id and the version to expect;
--           the caller's session, the number of this call, and the seconds to keep its receipt
--   reply   a string with the byte 1 for each record removed and 0 for each other, or STALE if the
--           layout has another format
--
-- The version is '' for any, or one that no record has, to remove only what a vanished record left.
--include clock
--include keys
--include layout
--include ledger_delete
--include markers
--include receipts
--include stale
local base, session, number, seconds = KEYS[2], unpack(ARGV, #ARGV - 2)

local own_receipt = receipt_key(base, session)
local earlier = earlier_reply(redis.call('GET', own_receipt), number)
if earlier then return earlier end
local layout = read_layout(KEYS[1], base)
if not layout then return STALE end

local ids, keys, removed = {}, {}, {}
for i = 1, #ARGV - 3, 2 do
  local key, expected = record_key(base, ARGV[i]), ARGV[i + 1]
  local version = redis.call('HGET', key, 'v')
  local doomed = not version or expected == '' or expected == version
  if doomed then ids[#ids + 1], keys[#keys + 1] = ARGV[i], key end
  removed[#removed + 1] = version and doomed and 1 or 0
end

if ids[1] then
  local now = clock()
  for _, index in ipairs(layout.indexes) do -- A search index's fields go with the record.
    if index.kind == 'ledger' then delete_ids(index, ids, now) end
    if index.kind == 'markers' then drop_markers(index, keys, ids) end
  end
  redis.call('UNLINK', unpack(keys))
end
return leave_receipt(own_receipt, number, seconds, string.char(unpack(removed)))
