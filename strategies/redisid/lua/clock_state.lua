-- The default mode makes keys from the server's clock, so that a server which has lost its data
-- still resumes above all that it issued.
--
-- A point in time is a Unix second and a position in it, 2048 to the microsecond. They stay apart
-- because Lua's numbers have 53 bits; the client joins them into a key. The "mark" is the first
-- point that has not been issued.
local PER_MICROSECOND, PER_MILLISECOND, DAY = 2048, 2048000, 86400

local state = redis.call('HMGET', KEYS[1], 'place', 'second', 'next', 'lane_check', 'run_id')
local time = redis.call('TIME')
local now, microsecond = time[1] + 0, time[2] + 0 -- quicker than tonumber
local clock = microsecond * PER_MICROSECOND

-- Nothing is issued beyond this position of the second `now`, unless the mark is there already.
local limit = clock + PER_MILLISECOND

-- If there is no mark, it may have been lost, and everything up to the limit may have been issued.
local markSecond, mark = (state[2] or now) + 0, (state[3] or limit) + 0

local function isAfter(second, position, otherSecond, otherPosition)
  return second > otherSecond or second == otherSecond and position > otherPosition
end

-- The mark never goes back, so it must not follow a clock that has leapt. The clock is distrusted
-- when both the mark and the client's host are far behind it. With no mark, the host is the only
-- evidence and may itself be wrong, so it takes a larger leap.
if not state[2] or now > markSecond + DAY then
  local lead = now - ARGV[1] / 1000
  if lead > (state[2] and DAY or 365 * DAY) then return clockAheadError(lead) end
end
