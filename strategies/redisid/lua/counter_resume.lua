-- Moves a counter above all that it may have lost. It replies with 0 if another client was first.
--
-- ARGV[2]: the highest number that the client has had from this server. ARGV[3]: the largest key
-- in the client's tables. ARGV[4]: a floor. ARGV[5]: the last key that the client's field can hold.
local seen, inTables, floor = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
if not lost and counter >= math.max(seen, inTables) then return 0 end
if clockAhead() then return clockAhead() end

local issued = math.max(counter, top, seen)
local point = resumePoint(math.max(issued, inTables, floor))

-- With no trace of the counter anywhere, a small jump has nothing to start from. The ceiling is
-- safer, if both the field and the capacity can hold it: a padded format limits only the capacity.
local noTrace = not stored and issued == 0 and inTables == 0
local maxKey = tonumber(ARGV[5])
if noTrace and ceiling < math.min(maxKey, capacity or maxKey) then point = ceiling end

setCounter(math.max(issued, point))
return 1
