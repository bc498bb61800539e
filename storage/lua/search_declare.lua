#!lua
-- Runs FT.CREATE for a search index, unless it exists.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    the index's name, and then the words of its schema
--   reply   nil, or STALE if the index was retired
--
-- The index takes no FILTER, under which RediSearch loses the keys that hold a NUL.
--include keys
--include layout
--include stale
local index = index_named(read_layout(KEYS[1], KEYS[2]), ARGV[1])
if not index then return STALE end
local reply = redis.pcall(
  'FT.CREATE', index.stem, 'ON', 'HASH', 'PREFIX', '1', record_key(KEYS[2], ''), 'SCHEMA', unpack(ARGV, 2))
if not reply.err then
  redis.call('INCR', index.stem .. 'generation') -- A query that began on its predecessor must start again.
elseif not string.find(reply.err, 'already exists', 1, true) then
  return reply
end
