-- Columns, in pages of up to 128 rows. `at` is the stem of the index's keys.
--
--   c:<page>           fixed-width rows, each starting with its slot in the page
--   x:<alias>:<page>   one entry per row, in the same order, each ended by byte 255
--   places             id -> page * 128 + slot
--   blocks             page // 128 -> when a page there last changed, for readers' caches
--
-- A row never leaves its page, so a reader of one page after another meets it exactly once.
-- Removing a row (`removal.lua`) closes the gap, so memory follows the live rows.
local PAGE_ROWS, BLOCK_PAGES = 128, 128
local PAGE_BYTES, LONGEST_TEXT = 32768, 4096
local END, NULL, TOO_LONG = '\255', '\254', '\253' -- no UTF-8 holds these bytes

local pages = {}

local function text_key(at, alias, page)
  return at .. 'x:' .. alias .. ':' .. page
end

local function text_entry(text)
  return (not text and NULL or #text > LONGEST_TEXT and TOO_LONG or text) .. END
end

-- The byte after the next `count` entries, counting from byte `from`.
local function skip_entries(column, from, count)
  for _ = 1, count do from = (string.find(column, END, from, true) or #column) + 1 end
  return from
end

local function split_place(place)
  return decimal(math.floor(place / PAGE_ROWS)), place % PAGE_ROWS
end

function pages.touch(at, page, now)
  call('HSET', at .. 'blocks', decimal(math.floor(page / BLOCK_PAGES)), now)
end

-- The position of the row with this slot, and its bytes. `rows` is the page, if already read.
function pages.position(at, page, slot, width, rows)
  if not rows then
    local key = at .. 'c:' .. page
    local row = call('GETRANGE', key, decimal(slot * width), decimal((slot + 1) * width - 1))
    if string.byte(row) == slot then return slot, row end
    rows = call('GET', key) or '' -- earlier rows have gone, so it has moved up
  end
  local low, high = 0, math.min(slot, #rows / width - 1)
  while low <= high do
    local middle = math.ceil((low + high) / 2)
    local found = string.byte(rows, middle * width + 1)
    if found == slot then return middle, string.sub(rows, middle * width + 1, (middle + 1) * width) end
    if found < slot then low = middle + 1 else high = middle - 1 end
  end
end

-- The page, position and cells of the row at `place`.
function pages.find(at, index, place)
  local page, slot = split_place(place)
  local position, row = pages.position(at, page, slot, struct.size(index.cells))
  if position then return page, position, {struct.unpack(index.cells, row)} end
end

function pages.append(at, index, id, cells, row)
  local place = call('INCR', at .. 'appended') - 1
  local page, slot = split_place(place)
  cells[1] = slot
  call('HSET', at .. 'places', id, decimal(place))
  local keys = {at .. 'c:' .. page, text_key(at, 'id', page)}
  call('APPEND', keys[1], struct.pack(index.cells, unpack(cells)))
  local bytes = call('APPEND', keys[2], id .. END)
  for i, alias in ipairs(index.texts) do
    keys[i + 2] = text_key(at, alias, page)
    bytes = bytes + call('APPEND', keys[i + 2], text_entry(row[alias]))
  end
  if slot == PAGE_ROWS - 1 or bytes > PAGE_BYTES then
    call('SET', at .. 'appended', decimal((page + 1) * PAGE_ROWS))
    -- APPEND leaves room to grow, which a closed page does not need.
    for _, key in ipairs(keys) do call('SET', key, call('GET', key)) end
  end
  return page
end

function pages.overwrite(at, index, page, position, cells, old, row)
  local packed = struct.pack(index.cells, unpack(cells))
  call('SETRANGE', at .. 'c:' .. page, decimal(position * #packed), packed)
  for _, alias in ipairs(index.texts) do
    if row[alias] ~= old[alias] then
      local key = text_key(at, alias, page)
      local column = call('GET', key) or ''
      local from = skip_entries(column, 1, position)
      local rest = string.sub(column, skip_entries(column, from, 1))
      call('SET', key, string.sub(column, 1, from - 1) .. text_entry(row[alias]) .. rest)
    end
  end
end
