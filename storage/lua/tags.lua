-- The dictionary of each tag, and the sorted sets.
--
--   counts:<alias>        value -> its code * 10^9 + the rows that have it, so that one HINCRBY
--                         counts a row and tells its code. Null is byte 254, with code 0.
--   values                <alias>:<code> -> value
--   all                   every id, scored by the index's date
--   s:<alias>:<value>     the ids that have that value, scored likewise
local tags = {acquire = nil, release = nil, resort = nil}
local NULL = '\254' -- no UTF-8 holds this byte
local CODE_UNIT = 1e9

local function set_key(at, alias, value)
  return at .. 's:' .. alias .. ':' .. value
end

function tags.acquire(at, alias, value)
  local counts = at .. 'counts:' .. alias
  local entry = call('HINCRBY', counts, value or NULL, '1')
  if not value then return 0 end
  if entry >= CODE_UNIT then return (entry - entry % CODE_UNIT) / CODE_UNIT end
  local code = call('SPOP', at .. 'free:' .. alias) or call('HINCRBY', at .. 'issued', alias, '1')
  call('HSET', counts, value, code .. '000000001')
  call('HSET', at .. 'values', alias .. ':' .. code, value)
  return tonumber(code)
end

-- `change` is minus the number of rows that no longer have the value.
function tags.release(at, alias, value, now, change)
  local entry = call('HINCRBY', at .. 'counts:' .. alias, value or NULL, change)
  if entry <= 0 then
    call('HDEL', at .. 'counts:' .. alias, value or NULL)
  elseif entry % CODE_UNIT == 0 then
    -- A code outlives its last row by this many milliseconds, so that a reader who is between
    -- reading the dictionary and reading the pages does not take one value for another.
    local GRACE = 60000
    call('ZADD', at .. 'due', decimal(now / 1000 + GRACE), alias .. ':' .. value)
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
