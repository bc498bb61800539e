-- The dictionary of each tag, and the sorted sets. Each of these keys starts with the ledger's stem.
--
--   counts:<alias>        value -> its code * 10^9 + the rows that have it, so that one HINCRBY
--                         counts a row and tells its code. Null is byte 254, with code 0.
--   values                <alias>:<code> -> value
--   issued                alias -> the highest code so far
--   free:<alias>          the codes that can be used again
--   all                   every id, scored by the index's date
--   s:<alias>:<value>     the ids that have that value, scored likewise
--include decimal
--include journal
local NULL = '\254' -- No UTF-8 holds this byte.
local CODE_UNIT = 1e9

-- Returns the key of the sorted set of a tag's value, or false if that value has none.
local function set_key(ledger, alias, value)
  return ledger.sets and value and value ~= ledger.common[alias]
    and ledger.stem .. 's:' .. alias .. ':' .. value
end

-- Counts one more row with this value, and returns the value's code.
local function acquire_tag(stem, journal, alias, value)
  local counts = stem .. 'counts:' .. alias
  local entry = redis.call('HINCRBY', counts, value or NULL, '1')
  if entry == 1 then note_in_journal(journal, 'tag', alias) end
  local code = (entry - entry % CODE_UNIT) / CODE_UNIT
  if value and code == 0 then
    code = redis.call('SPOP', stem .. 'free:' .. alias)
      or redis.call('HINCRBY', stem .. 'issued', alias, '1')
    redis.call('HSET', counts, value, code .. '000000001')
    redis.call('HSET', stem .. 'values', alias .. ':' .. code, value)
  end
  return code
end

-- `change` is minus the number of rows that no longer have the value, as text.
local function release_tag(stem, alias, value, change, now)
  local counts = stem .. 'counts:' .. alias
  local entry = redis.call('HINCRBY', counts, value or NULL, change)
  if entry <= 0 then
    redis.call('HDEL', counts, value or NULL)
  elseif entry % CODE_UNIT == 0 then
    -- A code outlives its last row by this many milliseconds, so that a reader who is between
    -- reading the dictionary and reading the pages does not take one value for another.
    local GRACE = 60000
    redis.call('ZADD', stem .. 'due', decimal(now / 1000 + GRACE), alias .. ':' .. value)
  end
end
