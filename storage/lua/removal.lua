-- Taking rows out of a ledger, a page at a time. The page says all that is indexed of a row, so
-- this works after its record has expired or been evicted.
local removal = {}

-- Rewrite a column without the rows at `positions`, which ascend. True if that empties it.
local function cut(key, column, positions, skip)
  local kept, from, passed = {}, 1, 0
  for i, position in ipairs(positions) do
    local start = skip(column, from, position - passed)
    kept[i] = string.sub(column, from, start - 1)
    from, passed = skip(column, start, 1), position + 1
  end
  local rest = table.concat(kept) .. string.sub(column, from)
  if rest == '' then call('DEL', key) else call('SET', key, rest) end
  return rest == ''
end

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
  local sorted = index.order ~= cjson.null
  if sorted then call('ZREM', at .. 'all', unpack(ids)) end
  for i, alias in ipairs(index.tags) do
    local by_code = {}
    for j, cells in ipairs(rows) do
      local same = by_code[cells[2 + i]] or {}
      by_code[cells[2 + i]], same[#same + 1] = same, ids[j]
    end
    for code, same in pairs(by_code) do
      local value = code > 0 and call('HGET', at .. 'values', alias .. ':' .. decimal(code))
      tags.release(at, alias, value, now, decimal(-#same))
      if sorted and value and value ~= index.common[alias] then
        call('ZREM', set_key(at, alias, value), unpack(same))
      end
    end
  end
end

-- Remove the rows of a page for which `doomed(slot, deadline)` holds.
local function remove_rows(at, index, page, now, doomed)
  local key, id_key, width = at .. 'c:' .. page, text_key(at, 'id', page), struct.size(index.cells)
  local fixed, column = call('GET', key) or '', call('GET', id_key) or ''
  local positions, ids, rows, from, passed = {}, {}, {}, 1, 0
  for position = 0, #fixed / width - 1 do
    if doomed(struct.unpack('<Bd', fixed, position * width + 1)) then
      local start, n = skip_entries(column, from, position - passed), #ids + 1
      from, passed = skip_entries(column, start, 1), position + 1
      positions[n], ids[n] = position, string.sub(column, start, from - 2)
      rows[n] = {struct.unpack(index.cells, fixed, position * width + 1)}
    end
  end
  if not ids[1] then return end

  call('HDEL', at .. 'places', unpack(ids))
  untag(at, index, ids, rows, now)
  cut(id_key, column, positions, skip_entries)
  for _, alias in ipairs(index.texts) do
    local text = text_key(at, alias, page)
    cut(text, call('GET', text) or '', positions, skip_entries)
  end
  pages.touch(at, page, decimal(now))
  local function skip_rows(_, byte, count) return byte + count * width end
  if cut(key, fixed, positions, skip_rows) then forget_empty_page(at, page) end
end

function removal.by_id(at, index, ids, now)
  local slots = {}
  for _, place in ipairs(call('HMGET', at .. 'places', unpack(ids))) do
    if place then
      local page, slot = split_place(place)
      slots[page] = slots[page] or {}
      slots[page][slot] = true
    end
  end
  for page, doomed in pairs(slots) do
    remove_rows(at, index, page, now, function(slot) return doomed[slot] end)
  end
end

-- Deal with one member of `due`: a page with expired rows, or a tag value that fell out of use.
function removal.when_due(at, index, due, now)
  call('ZREM', at .. 'due', due)
  local alias, value = string.match(due, '^([^:]+):(.*)$')
  if alias then return tags.retire(at, alias, value) end
  local expired_before, earliest = math.floor(now / 1000), math.huge
  remove_rows(at, index, due, now, function(_, deadline)
    if deadline < expired_before then return true end
    earliest = math.min(earliest, deadline)
  end)
  if earliest < math.huge then call('ZADD', at .. 'due', decimal(earliest), due) end
end
