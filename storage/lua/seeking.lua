-- Finding and replacing a row in the middle of a page, by its slot.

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
  if not spans[1] then return column end
  table.sort(spans, function(a, b) return a[1] < b[1] end) -- a changed text goes to the end
  for i, span in ipairs(spans) do kept[i], from = string.sub(column, from, span[1] - 1), span[2] + 1 end
  kept[#kept + 1] = string.sub(column, from) -- one join, as Redis's Lua hashes each string whole
  return table.concat(kept)
end

local function store_column(key, column)
  if column == '' then call('DEL', key) else call('SET', key, column) end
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
