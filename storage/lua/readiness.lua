#!lua flags=no-writes
-- Whether the search index named in ARGV[1] holds every record: until then it answers in part,
-- and says nothing. Replies with its state, its generation, and how many rows the ledger counts
-- beyond it, which is how many records were evicted.
--include partition
--include reading
local index, info = index_stem(ARGV[1]), {}
local reply = call('FT.INFO', index)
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

local evicted = 0
for _, each in ipairs((read_layout() or {}).indexes or {}) do
  local at = index_stem(each.name)
  if state == 'READY' and each.kind == 'ledger' and each.complete
    and call('ZCOUNT', at .. 'due', '-inf', decimal(clock() / 1000)) == 0 then
    evicted = math.max(call('HLEN', at .. 'places') - info.num_docs, 0)
  end
end
return {state, call('GET', index .. 'generation') or '', evicted}
