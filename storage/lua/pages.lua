-- Columns, in pages of up to 128 rows. `at` is the stem of the index's keys.
--
--   c:<page>           fixed-width rows, each starting with its slot in the page
--   x:<alias>:<page>   for each row that has a value: byte 255, its slot, and the text,
--                      or byte 253 for a text that is left to the record
--   places             id -> page * 128 + slot
--   blocks             page // 128 -> its version, for readers' caches: bounds on the dates of
--                      its rows, and when a page there last changed
--
-- A row never leaves its page, so a reader of one page after another meets it exactly once.
-- Removing a row (`removal.lua`) closes the gap, so memory follows the live rows.
local PAGE_ROWS, PAGE_BYTES, BLOCK_PAGES = 128, 32768, 128
local MARK, TOO_LONG = '\255', '\253' -- no UTF-8 holds these bytes

local pages = {touch = nil, find = nil, append = nil, overwrite = nil}

local function text_key(at, alias, page)
  return at .. 'x:' .. alias .. ':' .. page
end

local function text_entry(slot, text)
  local LONGEST_TEXT = 4096
  return MARK .. string.char(slot) .. (#text > LONGEST_TEXT and TOO_LONG or text)
end

local function store_column(key, column)
  if column == '' then call('DEL', key) else call('SET', key, column) end
end

local function split_place(place)
  return decimal(math.floor(place / PAGE_ROWS)), place % PAGE_ROWS
end

-- Give the page's block a new version, with bounds that take in `date` if there is one.
function pages.touch(at, page, now, date)
  local blocks, block = at .. 'blocks', decimal(page / BLOCK_PAGES)
  local version, low, high = call('HGET', blocks, block), date or 0, date or 0
  if version then low, high = struct.unpack('<dd', version) end
  if date and date < low then low = date elseif date and date > high then high = date end
  call('HSET', blocks, block, struct.pack('<ddd', low, high, now))
end

-- The page, position and cells of the row at `place`.
function pages.find(at, index, place)
  local page, slot = split_place(place)
  local key, width = at .. 'c:' .. page, struct.size(index.cells)
  local row = call('GETRANGE', key, decimal(slot * width), decimal((slot + 1) * width - 1))
  if string.byte(row) == slot then return page, slot, {struct.unpack(index.cells, row)} end
--include seeking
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
--include seeking
      local key, slot, text = text_key(at, alias, page), cells[1], row[alias]
      local others = without_entries(call('GET', key) or '', {slot})
      -- A change or a removal copies the whole column, so it must stay small.
      if text and #others + #text > PAGE_BYTES then text = TOO_LONG end
      store_column(key, text and others .. text_entry(slot, text) or others)
    end
  end
end
