-- Taking rows out of a ledger, a page at a time. The page says all that is indexed of a row, so
-- this works after its record has expired or been evicted.
--include decimal
--include pages
--include tags
--include whole_pages

local function forget_empty_page(stem, page)
  redis.call('ZREM', stem .. 'due', page)
  local block = math.floor(page / BLOCK_PAGES)
  -- A neighbour nearly always shows that the block is still in use.
  local neighbour = block * BLOCK_PAGES + (page + 1) % BLOCK_PAGES
  if redis.call('EXISTS', cells_key(stem, decimal(neighbour))) == 1 then return end
  local keys = {}
  for i = 1, BLOCK_PAGES do keys[i] = cells_key(stem, decimal(block * BLOCK_PAGES + i - 1)) end
  if redis.call('EXISTS', unpack(keys)) == 0 then redis.call('HDEL', stem .. 'blocks', decimal(block)) end
end

-- `rows` are the cells of `ids`. Those that share a value leave its count and its set together.
local function untag_rows(ledger, ids, rows, now)
  local stem = ledger.stem
  if ledger.sets then redis.call('ZREM', stem .. 'all', unpack(ids)) end
  for i, alias in ipairs(ledger.tags) do
    local by_code = {}
    for j, cells in ipairs(rows) do
      local same = by_code[cells[2 + i]] or {}
      by_code[cells[2 + i]], same[#same + 1] = same, ids[j]
    end
    for code, same in pairs(by_code) do
      local value = code > 0 and redis.call('HGET', stem .. 'values', alias .. ':' .. decimal(code))
      release_tag(stem, alias, value, decimal(-#same), now)
      local set = set_key(ledger, alias, value)
      if set then redis.call('ZREM', set, unpack(same)) end
    end
  end
end

-- Returns a text column without the entries of some slots, or false if it has none of them.
local function without_entries(column, slots)
  local firsts, lasts = {}, {}
  for _, slot in ipairs(slots) do
    local first, last = find_entry(column, slot)
    if first then firsts[#firsts + 1], lasts[first] = first, last end
  end
  if not firsts[1] then return false end
  table.sort(firsts) -- A text that has changed is no longer in the order of the slots.
  local kept, from = {}, 1
  for i, first in ipairs(firsts) do kept[i], from = string.sub(column, from, first - 1), lasts[first] + 1 end
  kept[#kept + 1] = string.sub(column, from)
  return table.concat(kept) -- One join is cheapest, as Redis's Lua hashes each new string whole.
end

-- Cuts the rows with these slots, which ascend, out of a page. Adds them to `ids` and `rows`.
local function cut_rows(ledger, page, slots, ids, rows, now)
  local keys, width = page_keys(ledger, page), struct.size(ledger.cells)
  local columns = redis.call('MGET', unpack(keys))
  local fixed, names, kept, from = columns[1] or '', columns[2] or '', {}, 1
  for _, slot in ipairs(slots) do
    local position, id = find_row(fixed, slot, width), text_at(names, slot)
    if position and id then
      local first = position * width + 1
      ids[#ids + 1], rows[#rows + 1] = id, {struct.unpack(ledger.cells, fixed, first)}
      kept[#kept + 1], from = string.sub(fixed, from, first - 1), first + width
    end
  end
  if not kept[1] then return end

  kept[#kept + 1] = string.sub(fixed, from)
  local rest = table.concat(kept)
  if rest == '' then
    redis.call('DEL', unpack(keys))
  else
    store_column(keys[1], rest)
    for i = 2, #keys do
      local shorter = columns[i] and without_entries(columns[i], slots)
      if shorter then store_column(keys[i], shorter) end
    end
  end
  touch_page(ledger.stem, page, now)
  if rest == '' then forget_empty_page(ledger.stem, page) end
end

-- `by_page` holds the slots to remove from each page, in ascending order.
local function delete_slots(ledger, by_page, now)
  local ids, rows = {}, {}
  for page, slots in pairs(by_page) do cut_rows(ledger, page, slots, ids, rows, now) end
  if ids[1] then
    redis.call('HDEL', ledger.stem .. 'places', unpack(ids))
    untag_rows(ledger, ids, rows, now)
  end
end

local function delete_ids(ledger, ids, now)
  local places, by_page = {}, {}
  for _, place in ipairs(redis.call('HMGET', ledger.stem .. 'places', unpack(ids))) do
    places[#places + 1] = tonumber(place)
  end
  table.sort(places)
  for _, place in ipairs(places) do
    local page, slot = split_place(place)
    by_page[page] = by_page[page] or {}
    table.insert(by_page[page], slot)
  end
  delete_slots(ledger, by_page, now)
end
