#!lua flags=no-writes
-- The ids at some places of a ledger, or nil where the row has gone. ARGV: the stem of its keys,
-- then pairs of a page and a string of slots, a byte for each.
--include partition
--include pages
--include seeking
local ids = {}
for i = 2, #ARGV, 2 do
  local column, slots = call('GET', text_key(ARGV[1], 'id', ARGV[i])) or '', ARGV[i + 1]
  for j = 1, #slots do ids[#ids + 1] = text_at(column, string.byte(slots, j)) or false end
end
return ids
