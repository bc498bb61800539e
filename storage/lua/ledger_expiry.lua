-- Redis itself expires the records. This removes what they leave in a ledger, as `due` tells.
--include decimal
--include ledger_delete
--include pages

-- Frees the code of a tag's value, unless a row has taken the value up again.
local function retire_code(stem, alias, value)
  local counts = stem .. 'counts:' .. alias
  local code = string.match(redis.call('HGET', counts, value) or '', '^(%d+)000000000$')
  if code then
    redis.call('HDEL', counts, value)
    redis.call('HDEL', stem .. 'values', alias .. ':' .. code)
    redis.call('SADD', stem .. 'free:' .. alias, code)
  end
end

local function expire_page(ledger, page, now)
  local fixed = redis.call('GET', cells_key(ledger.stem, page)) or ''
  local expired_before, expired, earliest = math.floor(now / 1000), {}, math.huge
  for first = 1, #fixed, struct.size(ledger.cells) do
    local slot, deadline = struct.unpack('<Bd', fixed, first)
    if deadline < expired_before then
      expired[#expired + 1] = slot
    else
      earliest = math.min(earliest, deadline)
    end
  end
  if expired[1] then delete_slots(ledger, {[page] = expired}, now) end
  if earliest < math.huge then redis.call('ZADD', ledger.stem .. 'due', decimal(earliest), page) end
end

-- Deals with what has been due the longest, if it was due before the millisecond `before`: tag
-- values that fell out of use, and at most one page. Returns whether there was anything.
local function sweep_ledger(ledger, before, now)
  local due = ledger.stem .. 'due'
  local members = redis.call('ZRANGE', due, '-inf', '(' .. decimal(before), 'BYSCORE', 'LIMIT', '0', '64')
  for _, member in ipairs(members) do
    redis.call('ZREM', due, member)
    local alias, value = string.match(member, '^([^:]+):(.*)$')
    if not alias then
      expire_page(ledger, member, now)
      break
    end
    retire_code(ledger.stem, alias, value)
  end
  return members[1] ~= nil
end
