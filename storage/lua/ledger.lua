-- The ledger: pages, dictionaries and sorted sets, kept in step.
--
-- Redis itself expires the records. The sorted set `due` says when to look again at each page
-- (its earliest deadline) and at each tag value that no row has.
--include pages
--include tags
local ledger = {put = nil, drop = nil, sweep = nil} -- naming them sizes the table at once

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
  if not page then old, cells = {}, list(16) end

  local date = row[index.date]
  local score, rescored = index.sets and date, date ~= old[index.date]
  if score and rescored then call('ZADD', at .. 'all', score, id) end

  local aliases = index.tags
  local before_numbers = 2 + #aliases
  cells[2] = deadline or math.huge
  for i = 1, #aliases do
    local alias = aliases[i]
    local from, to = old[alias], row[alias]
    if not page or from ~= to then
      cells[2 + i] = tags.acquire(at, alias, to)
      if page then tags.release(at, alias, from, now, '-1') end
    end
    if score and (from or to) then tags.resort(at, index, alias, id, from, to, score, rescored) end
  end
  aliases = index.numbers
  for i = 1, #aliases do cells[before_numbers + i] = tonumber(row[aliases[i]]) or 0 / 0 end

  if page then
    pages.overwrite(at, index, page, position, cells, old, row)
  else
    page = pages.append(at, index, id, cells, row)
  end
  pages.touch(at, page, now, tonumber(date))
  if deadline then call('ZADD', at .. 'due', 'LT', decimal(deadline), page) end
end

-- Deal with what has been due the longest, if it was due before `before`.
function ledger.sweep(index, before, now)
  local at = stem(index)
  local due = call('ZRANGE', at .. 'due', '-inf', '(' .. decimal(before), 'BYSCORE', 'LIMIT', '0', '64')
  if due[1] then load_removal().when_due(at, index, due, now) end
  return due[1]
end
