#!lua flags=no-writes
-- Tells whether a search index holds every record. Until it does, it answers in part and says nothing.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    the index's name
--   reply   its state, its generation, and how many rows the ledger counts beyond it, which is
--           how many records were evicted
--include clock
--include decimal
--include layout
local index, info = index_stem(KEYS[2], ARGV[1]), {}
local reply = redis.call('FT.INFO', index)
for i = 1, #reply, 2 do
  local value = reply[i + 1]
  info[reply[i].ok or reply[i]] = tonumber(type(value) == 'table' and value.ok or value)
end

local state = 'READY'
if info.indexing ~= 0 then
  state = 'INDEXING'
elseif info.hash_indexing_failures ~= 0 or info.percent_indexed ~= 1 then
  state = 'PARTIAL'
end

local ledger, evicted = complete_ledger(read_layout(KEYS[1], KEYS[2])), 0
if state == 'READY' and ledger
  and redis.call('ZCOUNT', ledger.stem .. 'due', '-inf', decimal(clock() / 1000)) == 0 then
  evicted = math.max(redis.call('HLEN', ledger.stem .. 'places') - info.num_docs, 0)
end
return {state, redis.call('GET', index .. 'generation') or '', evicted}
