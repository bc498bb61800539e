#!lua
-- Make the change in ARGV. The line above has a full server refuse the script before it starts.
--include writing
local packed = ARGV[1]
--include change
