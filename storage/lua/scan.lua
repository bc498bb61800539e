#!lua flags=no-writes
-- One step of SCAN. A bare SCAN would miss keys while their slot moves; a script waits for it.
return redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', ARGV[3])
