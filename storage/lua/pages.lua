-- A ledger's columns, in pages of up to 128 rows. Each of these keys starts with the ledger's stem.
--
--   c:<page>           fixed-width rows of cells: the slot in the page, the deadline, a code for
--                      each tag, and the numbers
--   x:<alias>:<page>   for each row that has a value: byte 255, its slot, and the text,
--                      or byte 253 for a text that is left to the record
--   places             id -> page * 128 + slot
--   appended           how many places have been given out
--   blocks             page // 128 -> its version, for readers' caches: bounds on the dates of
--                      its rows, and when a page there last changed
--   due                when to look again at each page, which is at its earliest deadline, and at
--                      each tag value that no row has
--
-- A row never leaves its page, so a reader of one page after another meets it exactly once.
-- Removing a row closes the gap, so memory follows the live rows.
--include decimal
local PAGE_ROWS, BLOCK_PAGES = 128, 128
local MARK, TOO_LONG = '\255', '\253' -- No UTF-8 holds these bytes.

local function cells_key(stem, page)
  return stem .. 'c:' .. page
end

local function text_key(stem, alias, page)
  return stem .. 'x:' .. alias .. ':' .. page
end

-- Returns the first and last byte of a slot's entry in a text column, if it has one.
local function find_entry(column, slot)
  local first = string.find(column, MARK .. string.char(slot), 1, true)
  return first, first and (string.find(column, MARK, first + 1, true) or #column + 1) - 1
end

-- Returns the page, as text, and the slot.
local function split_place(place)
  return decimal(place / PAGE_ROWS), place % PAGE_ROWS
end

local function store_column(key, column)
  if column == '' then redis.call('DEL', key) else redis.call('SET', key, column) end
end

-- Gives the page's block a new version, with bounds that take in `date` if there is one.
local function touch_page(stem, page, now, date)
  local blocks, block = stem .. 'blocks', decimal(page / BLOCK_PAGES)
  local version, low, high = redis.call('HGET', blocks, block), date or 0, date or 0
  if version then low, high = struct.unpack('<dd', version) end
  if date and date < low then low = date elseif date and date > high then high = date end
  redis.call('HSET', blocks, block, struct.pack('<ddd', low, high, now))
end
