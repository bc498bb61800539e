-- Columns, in pages of up to 128 rows. `at` is the stem of the index's keys.
--
--   c:<page>           fixed-width rows, each starting with its slot in the page
--   x:<alias>:<page>   for each row that has a value: byte 255, its slot, and the text
--   places             id -> page * 128 + slot
--   blocks             page // 128 -> its version, for readers' caches: bounds on the dates of
--                      its rows, and when a page there last changed
--
-- A row never leaves its page, so a reader of one page after another meets it exactly once.
-- Removing a row (`removal.lua`) closes the gap, so memory follows the live rows.
local PAGE_ROWS, BLOCK_PAGES = 128, 128
local PAGE_BYTES, LONGEST_TEXT = 32768, 4096
local MARK, TOO_LONG = '\255', '\253' -- no UTF-8 holds these bytes

local pages = {}

local function text_key(at, alias, page)
  return at .. 'x:' .. alias .. ':' .. page
end

local function text_entry(slot, text)
  return MARK .. string.char(slot) .. (#text > LONGEST_TEXT and TOO_LONG or text)
end

-- The first and last byte of a slot's entry in a column, if it has one.
local function find_entry(column, slot)
  local first = string.find(column, MARK .. string.char(slot), 1, true)
  return first, first and (string.find(column, MARK, first + 1, true) or #column + 1) - 1
end

local function text_at(column, slot)
  local first, last = find_entry(column, slot)
  return first and string.sub(column, first + 2, last)
end

local function without_entries(column, slots)
  local spans, kept, from = {}, {}, 1
  for _, slot in ipairs(slots) do
    local first, last = find_entry(column, slot)
    spans[#spans + 1] = first and {first, last}
  end
  table.sort(spans, function(a, b) return a[1] < b[1] end) -- a changed text goes to the end
  for i, span in ipairs(spans) do kept[i], from = string.sub(column, from, span[1] - 1), span[2] + 1 end
  return table.concat(kept) .. string.sub(column, from)
end

local function store_column(key, column)
  if column == '' then call('DEL', key) else call('SET', key, column) end
end

local function split_place(place)
  return decimal(math.floor(place / PAGE_ROWS)), place % PAGE_ROWS
end

-- The earliest and latest date that a row in the page's block has had, if there is such a block.
function pages.bounds(at, page)
  local version = call('HGET', at .. 'blocks', decimal(page / BLOCK_PAGES))
  if version then return struct.unpack('<dd', version) end
end

-- Give the page's block a new version, with bounds that take in `date` if there is one.
function pages.touch(at, page, now, date)
  local low, high = pages.bounds(at, page)
  low, high = low or date or 0, high or date or 0
  local version = struct.pack('<ddd', math.min(low, date or low), math.max(high, date or high), now)
  call('HSET', at .. 'blocks', decimal(page / BLOCK_PAGES), version)
end

-- The position of the row with this slot among a page's rows. It moves up as earlier rows go.
local function search_rows(rows, slot, width)
  local low, high = 0, math.min(slot, #rows / width - 1)
  local middle = high
  while low <= high do
    local found = string.byte(rows, middle * width + 1)
    if found == slot then return middle end
    if found < slot then low = middle + 1 else high = middle - 1 end
    middle = math.ceil((low + high) / 2)
  end
end

-- The page, position and cells of the row at `place`.
function pages.find(at, index, place)
  local page, slot = split_place(place)
  local key, width = at .. 'c:' .. page, struct.size(index.cells)
  local row = call('GETRANGE', key, decimal(slot * width), decimal((slot + 1) * width - 1))
  if string.byte(row) == slot then return page, slot, {struct.unpack(index.cells, row)} end
  local rows = call('GET', key) or ''
  local position = search_rows(rows, slot, width)
  if position then return page, position, {struct.unpack(index.cells, rows, position * width + 1)} end
end

function pages.append(at, index, id, cells, row)
  local place = call('INCR', at .. 'appended') - 1
  local page, slot = split_place(place)
  cells[1] = slot
  call('HSET', at .. 'places', id, decimal(place))
  local fixed, ids = at .. 'c:' .. page, text_key(at, 'id', page)
  call('APPEND', fixed, struct.pack(index.cells, unpack(cells)))
  local bytes = call('APPEND', ids, MARK .. string.char(slot) .. id)
  for i = 1, #index.texts do
    local alias = index.texts[i]
    local text = row[alias]
    if text then bytes = bytes + call('APPEND', text_key(at, alias, page), text_entry(slot, text)) end
  end
  if slot == PAGE_ROWS - 1 or bytes > PAGE_BYTES then
    call('SET', at .. 'appended', decimal((page + 1) * PAGE_ROWS))
    -- APPEND leaves room to grow, which a closed page does not need.
    local keys = {fixed, ids}
    for i, alias in ipairs(index.texts) do keys[i + 2] = text_key(at, alias, page) end
    for _, key in ipairs(keys) do store_column(key, call('GET', key) or '') end
  end
  return page
end

function pages.overwrite(at, index, page, position, cells, old, row)
  local packed = struct.pack(index.cells, unpack(cells))
  call('SETRANGE', at .. 'c:' .. page, decimal(position * #packed), packed)
  for i = 1, #index.texts do
    local alias = index.texts[i]
    if row[alias] ~= old[alias] then
      local key, slot, text = text_key(at, alias, page), cells[1], row[alias]
      local others = without_entries(call('GET', key) or '', {slot})
      store_column(key, text and others .. text_entry(slot, text) or others)
    end
  end
end
