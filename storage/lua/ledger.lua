-- The ledger: pages, dictionaries and sorted sets, kept in step.
--
-- Its pages say all that is indexed of a row, so the row can be removed after its record has
-- expired or been evicted. The sorted set `due` says when to look again at each page (its
-- earliest deadline) and at each unused tag value.
--include pages
--include tags
local ledger = {}
local NAN, NOTHING = 0 / 0, {}

local function stem(index)
  return base .. 'i:' .. index.name .. ':'
end

local function remove_from_page(at, index, page, now, doomed)
  local stamp = decimal(now)
  local empty = pages.remove(at, index, page, stamp, doomed, function(id, cells)
    local old = {}
    for i, alias in ipairs(index.tags) do
      if cells[2 + i] > 0 then
        old[alias] = call('HGET', at .. 'values', alias .. ':' .. decimal(cells[2 + i])) or nil
      end
      tags.release(at, alias, old[alias], now)
    end
    tags.resort(at, index, id, old, NOTHING)
  end)
  if empty then call('ZREM', at .. 'due', page) end
end

function ledger.drop(index, ids, now)
  local at, slots = stem(index), {}
  for _, place in ipairs(call('HMGET', at .. 'places', unpack(ids))) do
    if place then
      local page, slot = split_place(place)
      slots[page] = slots[page] or {}
      slots[page][slot] = true
    end
  end
  for page, doomed in pairs(slots) do
    remove_from_page(at, index, page, now, function(slot) return doomed[slot] end)
  end
end

function ledger.put(index, id, old, row, deadline, now)
  local at = stem(index)
  local place = call('HGET', at .. 'places', id)
  local page, position, cells
  if place and old then
    page, position, cells = pages.find(at, index, place)
  elseif place then
    ledger.drop(index, {id}, now) -- left by a record that vanished
  end
  if not page then old, cells = NOTHING, {0} end

  cells[2] = deadline or math.huge
  for i, alias in ipairs(index.tags) do
    if not page or row[alias] ~= old[alias] then
      cells[2 + i] = tags.acquire(at, alias, row[alias])
      if page then tags.release(at, alias, old[alias], now) end
    end
  end
  for i, alias in ipairs(index.numbers) do
    cells[2 + #index.tags + i] = tonumber(row[alias]) or NAN
  end

  if page then
    pages.overwrite(at, index, page, position, cells, old, row)
  else
    page = pages.append(at, index, id, cells, row)
  end
  pages.touch(at, page, decimal(now))
  tags.resort(at, index, id, old, row)
  if deadline then call('ZADD', at .. 'due', 'LT', decimal(deadline), page) end
end

-- Deal with the one thing that has been due the longest, if it was due before `before`.
-- Redis itself expires the records.
function ledger.sweep(index, before, now)
  local at = stem(index)
  local due = call('ZRANGE', at .. 'due', '-inf', '(' .. decimal(before), 'BYSCORE', 'LIMIT', '0', '1')[1]
  if not due then return false end
  call('ZREM', at .. 'due', due)
  local alias, value = string.match(due, '^([^:]+):(.*)$')
  if alias then
    tags.retire(at, alias, value)
    return true
  end
  local expired_before, earliest = math.floor(now / 1000), math.huge
  remove_from_page(at, index, due, now, function(_, deadline)
    if deadline < expired_before then return true end
    earliest = math.min(earliest, deadline)
  end)
  if earliest < math.huge then call('ZADD', at .. 'due', decimal(earliest), due) end
  return true
end
