-- Taking rows out of a ledger, a page at a time. The page says all that is indexed of a row, so
-- this works after its record has expired or been evicted.
--
-- Redis itself expires the records. The sorted set `due` says when to look again at each page
-- (its earliest deadline) and at each tag value that no row has.
--include seeking
local removal = {}

local function forget_empty_page(at, page)
  call('ZREM', at .. 'due', page)
  local block, keys = math.floor(page / BLOCK_PAGES), {}
  -- A neighbour nearly always shows that the block is still in use.
  local neighbour = block * BLOCK_PAGES + (page + 1) % BLOCK_PAGES
  if call('EXISTS', at .. 'c:' .. decimal(neighbour)) == 1 then return end
  for i = 1, BLOCK_PAGES do keys[i] = at .. 'c:' .. decimal(block * BLOCK_PAGES + i - 1) end
  if call('EXISTS', unpack(keys)) == 0 then call('HDEL', at .. 'blocks', decimal(block)) end
end

-- `rows` are the cells of `ids`. Those that share a value leave its count and its set together.
local function untag(at, index, ids, rows, now)
  if index.sets then call('ZREM', at .. 'all', unpack(ids)) end
  for i, alias in ipairs(index.tags) do
    local by_code = {}
    for j, cells in ipairs(rows) do
      local same = by_code[cells[2 + i]] or {}
      by_code[cells[2 + i]], same[#same + 1] = same, ids[j]
    end
    for code, same in pairs(by_code) do
      local value = code > 0 and call('HGET', at .. 'values', alias .. ':' .. decimal(code))
      release_tag(at, alias, value, now, decimal(-#same))
      if index.sets and value and value ~= index.common[alias] then
        call('ZREM', set_key(at, alias, value), unpack(same))
      end
    end
  end
end

-- Cut the rows with these slots, which ascend, out of a page. Adds to `ids` and `rows`.
local function cut_rows(at, index, page, slots, ids, rows, now)
  local key, width = at .. 'c:' .. page, struct.size(index.cells)
  local fixed, names = call('GET', key) or '', call('GET', text_key(at, 'id', page)) or ''
  local kept, from = {}, 1
  for _, slot in ipairs(slots) do
    local position, id = search_rows(fixed, slot, width), text_at(names, slot)
    if position and id then
      local n, first = #ids + 1, position * width + 1
      ids[n], rows[n] = id, {struct.unpack(index.cells, fixed, first)}
      kept[#kept + 1], from = string.sub(fixed, from, first - 1), first + width
    end
  end
  if not kept[1] then return end

  kept[#kept + 1] = string.sub(fixed, from)
  local rest = table.concat(kept)
  store_column(key, rest)
  for _, alias in ipairs({'id', unpack(index.texts)}) do
    local text = text_key(at, alias, page)
    local column = rest ~= '' and call('GET', text) or ''
    local shorter = column == '' and column or without_entries(column, slots)
    if shorter == '' or shorter ~= column then store_column(text, shorter) end
  end
  touch_page(at, page, now)
  if rest == '' then forget_empty_page(at, page) end
end

-- `by_page` holds the slots to remove from each page.
local function remove_rows(at, index, by_page, now)
  local ids, rows = {}, {}
  for page, slots in pairs(by_page) do cut_rows(at, index, page, slots, ids, rows, now) end
  if ids[1] then
    call('HDEL', at .. 'places', unpack(ids))
    untag(at, index, ids, rows, now)
  end
end

function removal.by_id(index, ids, now)
  local at, places, by_page = index_stem(index.name), {}, {}
  for _, place in ipairs(call('HMGET', at .. 'places', unpack(ids))) do
    places[#places + 1] = tonumber(place)
  end
  table.sort(places)
  for _, place in ipairs(places) do
    local page, slot = split_place(place)
    by_page[page] = by_page[page] or {}
    table.insert(by_page[page], slot)
  end
  remove_rows(at, index, by_page, now)
end

-- Free the code of a value, unless a row has taken the value up again.
local function retire(at, alias, value)
  local counts = at .. 'counts:' .. alias
  local code = string.match(call('HGET', counts, value) or '', '^(%d+)000000000$')
  if code then
    call('HDEL', counts, value)
    call('HDEL', at .. 'values', alias .. ':' .. code)
    call('SADD', at .. 'free:' .. alias, code)
  end
end

local function expire(at, index, page, now)
  local fixed, width = call('GET', at .. 'c:' .. page) or '', struct.size(index.cells)
  local expired_before, expired, earliest = math.floor(now / 1000), {}, math.huge
  for first = 1, #fixed, width do
    local slot, deadline = struct.unpack('<Bd', fixed, first)
    if deadline < expired_before then
      expired[#expired + 1] = slot
    else
      earliest = math.min(earliest, deadline)
    end
  end
  remove_rows(at, index, {[page] = expired}, now)
  if earliest < math.huge then call('ZADD', at .. 'due', decimal(earliest), page) end
end

-- Deal with what has been due the longest, if it was due before `before`: tag values that fell out
-- of use, up to one page with expired rows. True if there was any.
function removal.sweep(index, before, now)
  local at = index_stem(index.name)
  local members = call('ZRANGE', at .. 'due', '-inf', '(' .. decimal(before), 'BYSCORE', 'LIMIT', '0', '64')
  for _, due in ipairs(members) do
    call('ZREM', at .. 'due', due)
    local alias, value = string.match(due, '^([^:]+):(.*)$')
    if not alias then
      expire(at, index, due, now)
      break
    end
    retire(at, alias, value)
  end
  return members[1] ~= nil
end
