-- What every script on a partition starts from. KEYS are its layout and the stem of its keys.
local call = redis.call
local base = KEYS[2]
local FORMAT, STALE = 1, -1

local function record_key(id)
  return base .. 'r:' .. id
end

local function index_stem(name)
  return base .. 'i:' .. name .. ':'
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
