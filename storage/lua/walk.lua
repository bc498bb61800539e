#!lua flags=no-writes
-- The next members of a sorted set, with their scores, between two scores in either direction.
-- A walk resumes after a score and an id, never at a rank, which other writes would shift.
local call = redis.call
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

-- How many members sort before (score, id), and 1 if that is itself a member.
local function locate(score, id)
  if tonumber(call('ZSCORE', key, id)) == tonumber(score) then return call('ZRANK', key, id), 1 end
  local from = call('ZCOUNT', key, '-inf', '(' .. score)
  local to = from + call('ZCOUNT', key, score, score)
  while from < to do
    local middle = math.floor((from + to) / 2)
    if precedes(call('ZRANGE', key, middle, middle)[1], id) then from = middle + 1 else to = middle end
  end
  return from, 0
end

local first, last = call('ZCOUNT', key, '-inf', '(' .. low), call('ZCOUNT', key, '-inf', high) - 1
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
return call('ZRANGE', key, first, last, 'WITHSCORES')
