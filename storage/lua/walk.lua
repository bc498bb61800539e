#!lua flags=no-writes
-- Reads the next members of a sorted set, between two scores in either direction.
--
--   KEYS    the partition's layout and the start of its keys, which only lead the call to its slot
--   ARGV    the key of the set, the lowest score and the highest, 1 to descend, how many members to
--           skip and how many to return, and optionally the score and the id to resume after
--   reply   the members alternating with their scores, ascending whatever the direction
--
-- A walk resumes after a score and an id, never at a rank, which other writes would shift.
local key, low, high, descending, skip, count, after_score, after_id = unpack(ARGV)
descending = descending == '1'

-- Redis orders equal scores by bytes. Lua's `<` would follow the server's locale.
local function precedes(a, b)
  for i = 1, math.min(#a, #b) do
    local x, y = string.byte(a, i), string.byte(b, i)
    if x ~= y then return x < y end
  end
  return #a < #b
end

-- Returns how many members sort before (score, id), and 1 if that is itself a member.
local function locate(score, id)
  if tonumber(redis.call('ZSCORE', key, id)) == tonumber(score) then return redis.call('ZRANK', key, id), 1 end
  local from = redis.call('ZCOUNT', key, '-inf', '(' .. score)
  local to = from + redis.call('ZCOUNT', key, score, score)
  while from < to do
    local middle = math.floor((from + to) / 2)
    if precedes(redis.call('ZRANGE', key, middle, middle)[1], id) then from = middle + 1 else to = middle end
  end
  return from, 0
end

local first, last = redis.call('ZCOUNT', key, '-inf', '(' .. low), redis.call('ZCOUNT', key, '-inf', high) - 1
if after_score then
  local before, present = locate(after_score, after_id)
  if descending then last = before - 1 else first = before + present end
end
if descending then
  last = last - skip
  first = math.max(first, last - count + 1)
else
  first = first + skip
  last = math.min(last, first + count - 1)
end
if first > last then return {} end
return redis.call('ZRANGE', key, first, last, 'WITHSCORES')
