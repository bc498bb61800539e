#!lua flags=no-writes
-- One step of SCAN. A bare SCAN would miss keys while their slot moves; a script waits for it.
-- The reply ends with the id of the server's process, unless an ACL withholds that.
local reply, info = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', ARGV[3]), redis.pcall('INFO', 'server')
reply[3] = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or false
return reply
