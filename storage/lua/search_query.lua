#!lua flags=no-writes
-- Runs one FT.SEARCH, if the index is still the one that `search_readiness.lua` found whole.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    the index's name and generation, the query, the most hits to return, and optionally
--           an attribute and a direction to sort by
--   reply   the total and then a sort key and an id for each hit, or STALE
--include clock
--include decimal
--include keys
--include layout
--include stale
local name, generation, query, count, attribute, direction = unpack(ARGV)
local index = index_named(read_layout(KEYS[1], KEYS[2]), name)
if not index or (redis.call('GET', index.stem .. 'generation') or '') ~= generation then return STALE end

redis.setresp(3) -- In RESP2, nothing shows that an answer was cut short.

local function text(value)
  return type(value) == 'table' and value.ok or value
end

local function fields(reply)
  local found = {}
  for key, value in pairs(reply.map or {}) do found[text(key)] = value end
  return found
end

-- This leaves out expired records, and hashes under the same prefix in other databases.
query = query .. ' @deadline:[' .. decimal(clock() / 1000) .. ' +inf]'

local function search(limit)
  return redis.pcall(
    'FT.SEARCH', index.stem, query, 'NOCONTENT', 'LIMIT', '0', limit, 'DIALECT', '2', 'TIMEOUT', '0',
    unpack(attribute and {'SORTBY', attribute, direction, 'WITHSORTKEYS'} or {}))
end

local reply = search(count)
local cap = reply.err and string.match(reply.err, 'exceeds maximum of (%d+)')
if cap then reply = search(cap) end
if reply.err then return reply end
local found = fields(reply)
if not found.results then return redis.error_reply('ERR RediSearch 2.8 or later is needed') end
if found.warning and found.warning[1] then
  return redis.error_reply('ERR the search was cut short: ' .. text(found.warning[1]))
end

local answer, id_from = {found.total_results}, #record_key(KEYS[2], '') + 1
for _, each in ipairs(found.results) do
  local hit = fields(each)
  answer[#answer + 1] = string.sub(hit.sortkey, 2)
  answer[#answer + 1] = string.sub(hit.id, id_from)
end
return answer
