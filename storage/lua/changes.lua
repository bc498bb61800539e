-- Making one change to a record, with its indexes. `changes.py` describes guards and rules.
--
-- `old` holds the version and the watched fields of the record, or is nil if there is none.
-- `row` holds the values to write, with the new version as `v`. In both, null is false.
--include decimal
--include index_updates
--include journal
--include keys
--include records
--include tags
local REFUSED, UPDATED, CREATED = 0, 1, 2

-- Returns the value that a field has before the change, whether it is watched or not.
local function stored_value(key, old, alias)
  if not old then return false end
  local value = old[alias]
  if value == nil then return redis.call('HGET', key, alias) end
  return value
end

local function passes_guard(key, old, test, alias, operand)
  if test == 'stored' then return old ~= nil end
  if test == 'equal' then return stored_value(key, old, alias) == operand end
  if test == 'none of' then
    local listed = '\255' .. (stored_value(key, old, alias) or NULL) .. '\255'
    return not string.find(operand, listed, 1, true)
  end
  return test == 'always'
end

-- Adds the values that depend on the record or the clock to `row`. Returns false if a rule refuses.
local function apply_rules(key, old, row, rules, now)
  for i = 1, #rules, 3 do
    local how, alias, value = rules[i], rules[i + 1], rules[i + 2]
    local stored = how ~= 'now' and stored_value(key, old, alias)
    if how == 'default' then
      if not stored then row[alias] = value end
    elseif how == 'same' then
      if stored and stored ~= value then return false end
      if not stored then row[alias] = value end
    elseif how == 'rising' then
      if tonumber(stored or value) > value then return false end
      row[alias] = decimal(value)
    elseif how == 'default now' then
      if not stored then row[alias] = decimal(now - value) end
    elseif not stored or now - value < tonumber(stored) then -- The rule is `now` or `earliest`.
      row[alias] = decimal(now - value)
    end
  end
  return true
end

-- Returns the millisecond at which the record expires, or nil. The field `x` holds the deadline
-- that the row was given, which `ttl` can bring forward.
local function apply_lifetime(key, old, row, lifetime, ttl, now)
  local millisecond, deadline = math.floor(now / 1000), nil
  if lifetime == 'unchanged' then
    deadline = tonumber(stored_value(key, old, 'x'))
  elseif lifetime == 'forever' then
    row.x = false
  else
    deadline = millisecond + lifetime
    row.x = decimal(deadline)
  end
  if ttl > 0 then return math.min(deadline or math.huge, millisecond + ttl) end
  return deadline
end

-- Writes the fields that differ from `old`.
local function store_record(key, old, row)
  local fields, count, nulls = {}, 0, nil
  for alias, value in pairs(row) do
    if not old or old[alias] ~= value then
      if value then
        fields[count + 1], fields[count + 2], count = alias, value, count + 2
      elseif old then
        nulls = nulls or {}
        nulls[#nulls + 1] = alias
      end
    end
  end
  redis.call('HSET', key, unpack(fields))
  if nulls then redis.call('HDEL', key, unpack(nulls)) end
end

-- Checks, merges, indexes and publishes a change that `changes.py` has packed. Returns its outcome.
-- `upkeep` is what `upkeep.py` says of the partition, and `now` is in microseconds.
local function make_change(base, upkeep, packed, now)
  local id, row, rules, test, subject, operand, lifetime, message = cmsgpack.unpack(packed)
  local key = record_key(base, id)

  -- The operand of the guard `new` lists further keys that must not exist.
  local old
  if test ~= 'new' or redis.call('EXISTS', key, unpack(operand)) > 0 then
    old = read_record(key, upkeep.watched)
    -- The same version again is a retry whose first reply was lost.
    if old and old.v == row.v then return test == 'new' and CREATED or UPDATED end
    if not passes_guard(key, old, test, subject, operand) then return REFUSED end
  end
  if not apply_rules(key, old, row, rules, now) then return REFUSED end
  local deadline = apply_lifetime(key, old, row, lifetime, upkeep.ttl, now)

  store_record(key, old, row)
  if old then
    setmetatable(row, {__index = old})
    if upkeep.journal then note_in_journal(upkeep.journal, 'row', id) end
  end
  update_indexes(upkeep.indexes, upkeep.journal, key, id, old, row, deadline, now)
  if deadline then
    redis.call('PEXPIREAT', key, decimal(deadline))
  elseif old then
    redis.call('PERSIST', key)
  end

  -- Subscribers hear it after the script ends. Where an ACL forbids the channel, they poll.
  if message ~= '' and upkeep.shard_channel then
    redis.pcall('SPUBLISH', key, message)
    redis.pcall('SPUBLISH', upkeep.shard_channel, id)
  elseif message ~= '' then
    redis.pcall('PUBLISH', key, message)
  end
  return old and UPDATED or CREATED
end
