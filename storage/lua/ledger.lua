-- The ledger: pages, dictionaries and sorted sets, kept in step.
--
-- Redis itself expires the records. The sorted set `due` says when to look again at each page
-- (its earliest deadline) and at each tag value that no row has.
--include pages
--include tags
local ledger = {}
local NAN, NOTHING = 0 / 0, {}

local function stem(index)
  return base .. 'i:' .. index.name .. ':'
end

-- Every call of a script makes its functions anew, and most writes remove nothing.
local function load_removal()
--include removal
  return removal
end

function ledger.drop(index, ids, now)
  load_removal().by_id(stem(index), index, ids, now)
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
      if page then tags.release(at, alias, old[alias], now, '-1') end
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
  pages.touch(at, page, now, row[index.date])
  tags.resort(at, index, id, old, row)
  if deadline then call('ZADD', at .. 'due', 'LT', decimal(deadline), page) end
end

-- Deal with the one thing that has been due the longest, if it was due before `before`.
function ledger.sweep(index, before, now)
  local at = stem(index)
  local due = call('ZRANGE', at .. 'due', '-inf', '(' .. decimal(before), 'BYSCORE', 'LIMIT', '0', '1')[1]
  if due then load_removal().when_due(at, index, due, now) end
  return due
end
