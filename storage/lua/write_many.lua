#!lua
-- Make each change in ARGV, as `write.lua` makes one. Replies with their outcomes.
--include writing
local function make(packed)
--include change
end

local outcomes = {}
for i, packed in ipairs(ARGV) do outcomes[i] = make(packed) end
return outcomes
