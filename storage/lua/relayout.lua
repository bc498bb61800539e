#!lua flags=allow-oom
-- Replaces the layout, unless another process has changed it.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    the layout to expect, and the new one
--   reply   1 if the layout is now the new one, and otherwise 0
local current = redis.call('GET', KEYS[1])
if current == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2]) end
return (current == ARGV[1] or current == ARGV[2]) and 1 or 0
