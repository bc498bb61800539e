-- Enter a row in a ledger, or bring its entry up to date: dictionaries, sorted sets and page.
local at = base .. $stem

-- Where the row is, and its cells. It is at its slot unless earlier rows of its page have gone.
local place = call('HGET', at .. 'places', id)
local page, slot, position, cells
if place and old then
  page, slot = split_place(place)
  local key = at .. 'c:' .. page
  local found = call('GETRANGE', key, decimal(slot * $width), decimal((slot + 1) * $width - 1))
  if string.byte(found) == slot then
    position, cells = slot, {struct.unpack($cells, found)}
  else
--include seeking
    found = call('GET', key) or ''
    position = search_rows(found, slot, $width)
    cells = position and {struct.unpack($cells, found, position * $width + 1)}
  end
elseif place then -- left by a record that vanished
--include removal
  removal.by_id($index, {id}, now)
end
local old = cells and old
cells = cells or $blank
cells[2] = deadline or math.huge

local date = row[$date]
local score, rescored = $sets and date, not old or date ~= old[$date]
if score and rescored then call('ZADD', at .. 'all', score, id) end

local from, to
--for tags
from, to = old and old[$alias], row[$alias]
if not old or from ~= to then
  local entry = call('HINCRBY', at .. $counts, to or NULL, '1')
  if entry == 1 then
    call('XADD', base .. $journal, 'MAXLEN', '~', $journal_length, '*', 'tag', $alias)
  end
  local code = (entry - entry % CODE_UNIT) / CODE_UNIT
  if to and code == 0 then
    code = call('SPOP', at .. 'free:' .. $alias) or call('HINCRBY', at .. 'issued', $alias, '1')
    call('HSET', at .. $counts, to, code .. '000000001')
    call('HSET', at .. 'values', $alias .. ':' .. code, to)
  end
  cells[$cell] = code
  if old then release_tag(at, $alias, from, now, '-1') end
  if score and from and from ~= $common then call('ZREM', set_key(at, $alias, from), id) end
end
if score and to and to ~= $common and (rescored or from ~= to) then
  call('ZADD', set_key(at, $alias, to), score, id)
end
--end tags
--for numbers
to = row[$alias]
if not old or to ~= old[$alias] then cells[$cell] = tonumber(to) or 0 / 0 end
--end numbers

if old then
  call('SETRANGE', at .. 'c:' .. page, decimal(position * $width), struct.pack($cells, unpack(cells)))
--for texts
  to = row[$alias]
  if to ~= old[$alias] then
--include seeking
    local key = text_key(at, $alias, page)
    local others = call('GET', key) or ''
    if old[$alias] then others = without_entries(others, {slot}) end
    -- A change or a removal copies the whole column, so it must stay small.
    if to and (#to > LONGEST_TEXT or #others + #to > PAGE_BYTES) then to = TOO_LONG end
    store_column(key, to and others .. MARK .. string.char(slot) .. to or others)
  end
--end texts
else
  place = call('INCR', at .. 'appended') - 1
  page, slot = split_place(place)
  cells[1] = slot
  call('HSET', at .. 'places', id, decimal(place))
  call('APPEND', at .. 'c:' .. page, struct.pack($cells, unpack(cells)))
  local mark = MARK .. string.char(slot)
  local bytes = call('APPEND', text_key(at, 'id', page), mark .. id)
--for texts
  to = row[$alias]
  if to and #to > LONGEST_TEXT then to = TOO_LONG end
  if to then bytes = bytes + call('APPEND', text_key(at, $alias, page), mark .. to) end
--end texts
  if slot == PAGE_ROWS - 1 or bytes > PAGE_BYTES then
--include seeking
    call('SET', at .. 'appended', decimal((page + 1) * PAGE_ROWS))
    -- APPEND leaves room to grow, which a closed page does not need.
    for _, column in ipairs($columns) do
      store_column(at .. column .. page, call('GET', at .. column .. page) or '')
    end
  end
end
touch_page(at, page, now, date and date + 0)
if deadline then call('ZADD', at .. 'due', 'LT', decimal(deadline), page) end
