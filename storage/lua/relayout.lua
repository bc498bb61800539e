#!lua flags=allow-oom
-- Replace the layout with ARGV[2] if it is still ARGV[1]. Replies 1 if it is now ARGV[2].
local current = redis.call('GET', KEYS[1])
if current == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2]) end
return (current == ARGV[1] or current == ARGV[2]) and 1 or 0
