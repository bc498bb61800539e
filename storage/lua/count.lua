#!lua flags=no-writes
-- ZCOUNT for each key, low score and high score in ARGV, all at one moment.
local counts = {}
for i = 1, #ARGV, 3 do counts[#counts + 1] = redis.call('ZCOUNT', ARGV[i], ARGV[i + 1], ARGV[i + 2]) end
return counts
