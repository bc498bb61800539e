#!lua flags=no-writes
-- Finds the ids at some places of a ledger.
--
--   KEYS    the partition's layout and the start of its keys, which only lead the call to its slot
--   ARGV    the stem of the ledger's keys, and then pairs of a page and a string of slots, with a
--           byte for each
--   reply   the id for each slot, or nil where the row has gone
--include pages
--include whole_pages
local ids = {}
for i = 2, #ARGV, 2 do
  local column, slots = redis.call('GET', text_key(ARGV[1], 'id', ARGV[i])) or '', ARGV[i + 1]
  for j = 1, #slots do ids[#ids + 1] = text_at(column, string.byte(slots, j)) or false end
end
return ids
