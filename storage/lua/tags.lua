-- The dictionary of each tag, and the sorted sets.
--
--   counts:<alias>        value -> rows that have it, with byte 254 for null
--   codes:<alias>         value -> code; null is code 0
--   values                <alias>:<code> -> value
--   all                   every id, scored by the index's date
--   s:<alias>:<value>     the ids that have that value, scored likewise
local tags = {}
local NULL = '\254' -- no UTF-8 holds this byte

-- A code outlives its last row by this many milliseconds, so that a reader who is between
-- reading the dictionary and reading the pages does not take one value for another.
local CODE_GRACE = 60000

local function set_key(at, alias, value)
  return at .. 's:' .. alias .. ':' .. value
end

function tags.acquire(at, alias, value)
  call('HINCRBY', at .. 'counts:' .. alias, value or NULL, '1')
  if not value then return 0 end
  local code = call('HGET', at .. 'codes:' .. alias, value)
  if not code then
    code = call('SPOP', at .. 'free:' .. alias) or call('HINCRBY', at .. 'issued', alias, '1')
    call('HSET', at .. 'codes:' .. alias, value, code)
    call('HSET', at .. 'values', alias .. ':' .. code, value)
  end
  return tonumber(code)
end

-- `change` is minus the number of rows that no longer have the value.
function tags.release(at, alias, value, now, change)
  if call('HINCRBY', at .. 'counts:' .. alias, value or NULL, change) > 0 then return end
  call('HDEL', at .. 'counts:' .. alias, value or NULL)
  if value then call('ZADD', at .. 'due', decimal(now / 1000 + CODE_GRACE), alias .. ':' .. value) end
end

-- Free the code of a value, unless a row has taken the value up again.
function tags.retire(at, alias, value)
  local code = call('HGET', at .. 'codes:' .. alias, value)
  if code and call('HEXISTS', at .. 'counts:' .. alias, value) == 0 then
    call('HDEL', at .. 'codes:' .. alias, value)
    call('HDEL', at .. 'values', alias .. ':' .. code)
    call('SADD', at .. 'free:' .. alias, code)
  end
end

-- Move an id from the set of one value to that of another. Either may be null, and have none.
function tags.resort(at, index, alias, id, from, to, score, rescored)
  local common = index.common[alias]
  if from and from ~= to and from ~= common then call('ZREM', set_key(at, alias, from), id) end
  if to and to ~= common and (rescored or from ~= to) then
    call('ZADD', set_key(at, alias, to), score, id)
  end
end
