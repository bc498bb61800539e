-- Returns the whole part of a number as text. `tostring` would round it to 14 digits, and Redis is
-- slow to format a number that it is given as an argument.
local function decimal(number)
  return string.format('%d', number)
end
