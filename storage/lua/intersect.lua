#!lua flags=no-writes
-- Finds the common members of some sorted sets.
--
--   KEYS    the partition's layout and the start of its keys, which only lead the call to its slot
--   ARGV    the most members that the smallest set may have, the most that may be returned, and
--           the keys of the sets
--   reply   the members alternating with their scores, or nil past either limit
local largest, most = tonumber(ARGV[1]), tonumber(ARGV[2])

local function over_sets(command, ...)
  local arguments = {command, #ARGV - 2, unpack(ARGV, 3)}
  for _, option in ipairs({...}) do table.insert(arguments, option) end
  return redis.call(unpack(arguments))
end

local size = math.huge
for i = 3, #ARGV do size = math.min(size, redis.call('ZCARD', ARGV[i])) end
if size > largest then return false end
if size > most then size = over_sets('ZINTERCARD', 'LIMIT', most + 1) end
if size > most then return false end
return size == 0 and {} or over_sets('ZINTER', 'AGGREGATE', 'MIN', 'WITHSCORES')
