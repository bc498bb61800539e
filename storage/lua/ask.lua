#!lua flags=no-writes
-- One FT.SEARCH, if the index is still the one that `readiness.lua` found whole.
-- ARGV: its name and generation, the query, how many hits, and optionally an attribute and a direction.
-- Replies with the total, then a sort key and an id for each hit.
--include partition
local name, generation, query, count, attribute, direction = unpack(ARGV)
local index = index_stem(name)
if not string.find(call('GET', KEYS[1]) or '', '"' .. name .. '"', 1, true)
  or (call('GET', index .. 'generation') or '') ~= generation then
  return STALE
end

redis.setresp(3) -- in RESP2, nothing shows that an answer was cut short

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
    'FT.SEARCH', index, query, 'NOCONTENT', 'LIMIT', '0', limit, 'DIALECT', '2', 'TIMEOUT', '0',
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

local answer, id_from = {found.total_results}, #record_key('') + 1
for _, each in ipairs(found.results) do
  local hit = fields(each)
  answer[#answer + 1] = string.sub(hit.sortkey, 2)
  answer[#answer + 1] = string.sub(hit.id, id_from)
end
return answer
