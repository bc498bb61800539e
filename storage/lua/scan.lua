#!lua flags=no-writes
-- Takes one step of SCAN. A bare SCAN would miss keys while their slot moves, but a script waits.
--
--   KEYS    the partition's layout and the start of its keys, which only lead the call to its slot
--   ARGV    the cursor, the pattern, and the number of keys to look at
--   reply   the next cursor, the keys, and the id of the server's process unless an ACL withholds it
local reply = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', ARGV[3])
local info = redis.pcall('INFO', 'server')
reply[3] = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or false
return reply
