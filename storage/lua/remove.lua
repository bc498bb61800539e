#!lua flags=allow-oom
-- Remove records with their index entries.
--
--   ARGV    pairs of an id and the version to expect, and then the arguments of `receipt.lua`
--   reply   a string with the byte 1 for each record removed and 0 for each other
--
-- The version is '' for any, or one that no record has, to remove only what a vanished record left.
--include receipt
--include partition
--include reading
--include pages
--include tags
--include removal
--include markers
local layout = read_layout() or {format = FORMAT, indexes = {}}
if layout.format ~= FORMAT then return STALE end

local ids, keys, removed = {}, {}, {}
for i = 1, argument_count, 2 do
  local key, expected = record_key(ARGV[i]), ARGV[i + 1]
  local version = call('HGET', key, 'v')
  local doomed = not version or expected == '' or expected == version
  if doomed then ids[#ids + 1], keys[#keys + 1] = ARGV[i], key end
  removed[#removed + 1] = version and doomed and 1 or 0
end

if ids[1] then
  local now = clock()
  for _, index in ipairs(layout.indexes) do -- a search index's fields go with the record
    if index.kind == 'ledger' then removal.by_id(index, ids, now) end
    if index.kind == 'markers' then markers.drop(index, ids) end
  end
  call('UNLINK', unpack(keys))
end
return with_receipt(string.char(unpack(removed)))
