-- What every script on a partition starts from. KEYS are its layout and the stem of its keys.
local call = redis.call
local base = KEYS[2]
local FORMAT, STALE = 1, -1

local function record_key(id)
  return base .. 'r:' .. id
end

local function read_layout()
  local text = call('GET', KEYS[1])
  return text and cjson.decode(text)
end

-- Microseconds since the epoch.
local function clock()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

-- `tostring` would round to 14 digits.
local function decimal(number)
  return string.format('%d', number)
end

-- An empty list with room for so many items. One that grows is copied at each doubling.
local function list(room)
  return {unpack({}, 1, room)}
end

-- Some fields of a record, by alias and false if null, with its version as `v`. Nil if there is
-- no record.
local function read_record(key, aliases)
  local values = call('HMGET', key, 'v', unpack(aliases))
  if not values[1] then return nil end
  local row = {v = values[1]}
  for i = 1, #aliases do row[aliases[i]] = values[i + 1] end
  return row
end
