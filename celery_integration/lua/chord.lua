#!lua
-- The state of one chord. Every step is safe to send twice. `chords.py` tells the story.
--
--   state   size, shape, added, done; claim and its end, until; a field for each member counted
--   parts   what each member returned, in order of arrival
local call, state, parts = redis.call, KEYS[1], KEYS[2]
local step, lifetime = ARGV[1], ARGV[2]
local WAITING, CLAIMED, TAKEN = 0, 1, 2

local function milliseconds()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function holds(token)
  return call('HGET', state, 'claim') == token
end

local function lease(token, length)
  call('HSET', state, 'claim', token, 'until', string.format('%d', milliseconds() + length))
end

local steps = {}

-- A chord that is applied again after it completed starts a new run.
function steps.open(field, value)
  if call('HEXISTS', state, 'claim') == 1 then call('UNLINK', state, parts) end
  call('HSET', state, field, value)
end

function steps.size_unless_opened(size)
  if call('HEXISTS', state, 'shape') == 0 then call('HSET', state, 'size', size) end
end

function steps.add(member)
  if call('HSETNX', state, 'a:' .. member, '') == 1 then call('HINCRBY', state, 'added', 1) end
end

function steps.report(member, part, token, length)
  if call('HSETNX', state, 'm:' .. member, '') == 1 then call('RPUSH', parts, part) end
  local size, added, claim, ends = unpack(call('HMGET', state, 'size', 'added', 'claim', 'until'))
  if not size or call('LLEN', parts) < size + (added or 0) then return WAITING end
  if claim and claim ~= token and tonumber(ends) > milliseconds() then return TAKEN end
  lease(token, length)
  return CLAIMED
end

function steps.renew(token, length)
  if not holds(token) then return TAKEN end
  lease(token, length)
  return CLAIMED
end

-- What is left keeps late duplicates from starting the chord's state afresh.
function steps.close(token)
  call('UNLINK', state, parts)
  call('HSET', state, 'claim', token, 'done', '')
end

if step ~= 'open' and call('HEXISTS', state, 'done') == 1 then return WAITING end
if step == 'close' and not holds(ARGV[3]) then return TAKEN end
local reply = steps[step](unpack(ARGV, 3))
for _, key in ipairs(KEYS) do
  if lifetime == '0' then call('PERSIST', key) else call('PEXPIRE', key, lifetime) end
end
return reply or WAITING
