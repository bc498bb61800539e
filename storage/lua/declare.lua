#!lua
-- FT.CREATE for the index named in ARGV[1], unless it exists or was retired. The rest is its schema.
-- It takes no FILTER, under which RediSearch loses the keys that hold a NUL.
--include partition
if not string.find(call('GET', KEYS[1]) or '', '"' .. ARGV[1] .. '"', 1, true) then return STALE end
local index = index_stem(ARGV[1])
local reply = redis.pcall(
  'FT.CREATE', index, 'ON', 'HASH', 'PREFIX', '1', record_key(''), 'SCHEMA', unpack(ARGV, 2))
if not reply.err then
  call('INCR', index .. 'generation') -- a query that began on its predecessor must start again
elseif not string.find(reply.err, 'already exists', 1, true) then
  return reply
end
