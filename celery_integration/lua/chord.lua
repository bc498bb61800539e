#!lua
-- Takes one step in the life of a chord, which `chords.py` describes. Each is safe to send twice.
--
--   KEYS    the chord's state: a hash of size, shape, added, reported, done, the claim and its end
--           (until), and a field for each member;
--           its parts: a list of what each member returned, in order of arrival
--   ARGV    the name of a function in `steps`, the chord's lifetime in milliseconds or 0 for no
--           limit, and then that function's arguments
--   reply   WAITING, CLAIMED, TAKEN or LOST
local state, parts = KEYS[1], KEYS[2]
local step, lifetime = ARGV[1], ARGV[2]
local WAITING, CLAIMED, TAKEN, LOST = 0, 1, 2, 3

local function milliseconds()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function holds(token)
  return redis.call('HGET', state, 'claim') == token
end

local function lease(token, length)
  redis.call('HSET', state, 'claim', token, 'until', string.format('%d', milliseconds() + length))
end

local steps = {}

-- A chord that is applied again after it completed starts a new run.
function steps.open(field, value)
  if redis.call('HEXISTS', state, 'claim') == 1 then redis.call('UNLINK', state, parts) end
  redis.call('HSET', state, field, value)
end

-- Every step renews the lifetime, and this one does nothing else.
function steps.prolong() end

function steps.add(member)
  if redis.call('HSETNX', state, 'a:' .. member, '') == 1 then redis.call('HINCRBY', state, 'added', 1) end
end

function steps.report(member, part, token, length)
  if redis.call('HSETNX', state, 'm:' .. member, '') == 1 then
    redis.call('RPUSH', parts, part)
    redis.call('HINCRBY', state, 'reported', 1)
  end
  local shape, size, added, reported, claim, ends =
    unpack(redis.call('HMGET', state, 'shape', 'size', 'added', 'reported', 'claim', 'until'))
  local count = redis.call('LLEN', parts)
  local lost = not (shape or size) or count < tonumber(reported or 0) -- either key may have gone
  if not lost and (not size or count < size + (added or 0)) then return WAITING end
  if claim and claim ~= token and tonumber(ends) > milliseconds() then return TAKEN end
  lease(token, length)
  return lost and LOST or CLAIMED
end

function steps.renew(token, length)
  if not holds(token) then return TAKEN end
  lease(token, length)
  return CLAIMED
end

-- What is left keeps late duplicates from taking the chord's state for lost.
function steps.close(token)
  redis.call('UNLINK', state, parts)
  redis.call('HSET', state, 'claim', token, 'done', '')
end

if step ~= 'open' and redis.call('HEXISTS', state, 'done') == 1 then return WAITING end
if step == 'close' and not holds(ARGV[3]) then return TAKEN end
local reply = steps[step](unpack(ARGV, 3))
-- A member that is due far ahead may have asked for longer than this step does.
local left = redis.call('PTTL', state)
if lifetime ~= '0' and left > tonumber(lifetime) then lifetime = string.format('%d', left) end
for _, key in ipairs(KEYS) do
  if lifetime == '0' then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, lifetime) end
end
return reply or WAITING
