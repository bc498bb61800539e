-- Check, merge, index and publish one change, `packed` by `changes.py`, and return its outcome.
local REFUSED, UPDATED, CREATED = 0, 1, 2

-- `row` holds the values given, by alias and false for null, with the new version as `v`.
local id, row, rules, test, subject, operand, lifetime, message = unpack(cmsgpack.unpack(packed))

local key = record_key(id)
--include record

-- The same version again is a retry whose first reply was lost.
if old and old.v == row.v then return test == 'new' and CREATED or UPDATED end
local stored = subject ~= '' and old and (old[subject] or call('HGET', key, subject))
if (test == 'new' and (old or operand ~= '' and call('EXISTS', unpack(operand)) > 0))
  or (test == 'stored' and not old)
  or (test == 'equal' and stored ~= operand)
  or (test == 'none of' and operand:find('\255' .. (stored or NULL) .. '\255', 1, true)) then
  return REFUSED
end

for i = 1, #rules, 3 do
  local how, alias, value = rules[i], rules[i + 1], rules[i + 2]
  stored = old and (old[alias] or call('HGET', key, alias))
  if how == 'default' then
    if not stored then row[alias] = value end
  elseif how == 'same' then
    if stored and stored ~= value then return REFUSED end
    if not stored then row[alias] = value end
  elseif how == 'rising' then
    if tonumber(stored or value) > value then return REFUSED end
    row[alias] = decimal(value)
  elseif how == 'default now' then
    if not stored then row[alias] = decimal(now - value) end
  elseif how == 'now' or now - value < (tonumber(stored) or math.huge) then
    row[alias] = decimal(now - value)
  end
end

-- The field `x` holds the deadline that the row was given. RESULT_TTL can bring it forward.
local deadline
if lifetime == 'unchanged' then
  deadline = tonumber(old and call('HGET', key, 'x'))
elseif lifetime == 'forever' then
  row.x = false
else
  deadline = math.floor(now / 1000) + lifetime
  row.x = decimal(deadline)
end
if $ttl > 0 then deadline = math.min(deadline or math.huge, math.floor(now / 1000) + $ttl) end

-- Subscribers hear it after the script ends. Where an ACL forbids the channel, they poll.
if message ~= '' then redis.pcall('PUBLISH', key, message) end

-- A list that grows is copied at each doubling, so this one starts with room.
local fields, nulls, count = $room, {}, 0
for alias, value in pairs(row) do
  if old and old[alias] == value then -- it stays as it is
  elseif value then
    fields[count + 1], fields[count + 2], count = alias, value, count + 2
  elseif old then
    nulls[#nulls + 1] = alias
  end
end
call('HSET', key, unpack(fields, 1, count))
if nulls[1] then call('HDEL', key, unpack(nulls)) end

if old then setmetatable(row, {__index = old}) end
--include indexes

if deadline then
  call('PEXPIREAT', key, decimal(deadline))
elseif old then
  call('PERSIST', key)
end
return old and UPDATED or CREATED
