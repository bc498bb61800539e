-- The dictionary of each tag, and the sorted sets.
--
--   counts:<alias>        value -> its code * 10^9 + the rows that have it, so that one HINCRBY
--                         counts a row and tells its code. Null is byte 254, with code 0.
--   values                <alias>:<code> -> value
--   all                   every id, scored by the index's date
--   s:<alias>:<value>     the ids that have that value, scored likewise
local NULL = '\254' -- no UTF-8 holds this byte
local CODE_UNIT = 1e9

local function set_key(at, alias, value)
  return at .. 's:' .. alias .. ':' .. value
end

-- `change` is minus the number of rows that no longer have the value.
local function release_tag(at, alias, value, now, change)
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
