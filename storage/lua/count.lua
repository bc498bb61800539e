#!lua flags=no-writes
-- Counts the members in some ranges of sorted sets, all at one moment.
--
--   KEYS    the partition's layout and the start of its keys, which only lead the call to its slot
--   ARGV    for each range, the key of a set, the lowest score and the highest
--   reply   the count for each range
local counts = {}
for i = 1, #ARGV, 3 do counts[#counts + 1] = redis.call('ZCOUNT', ARGV[i], ARGV[i + 1], ARGV[i + 2]) end
return counts
