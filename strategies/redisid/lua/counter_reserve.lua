-- Reserves numbers in mode=counter, and replies with the first, their count, the version, and the
-- most keys that a cache should ask for (0 for any).
--
-- KEYS[3], optional: the daily count. ARGV[2]: the expected `place`. ARGV[3]: how many numbers;
-- with 0 the counter stays. ARGV[4]: the stride. ARGV[5]: a floor. ARGV[6]: the highest number that
-- the client has had from this server. ARGV[7] and ARGV[8]: the client's capacity and step, or 0.
-- ARGV[9]: how many keys callers are waiting for. ARGV[10]: the highest value that the counter may reach.
if place ~= ARGV[2] then return {MOVED} end
local requestedCount, stride, neededCount = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[9])

-- Before any write, and before a resume: a loss is still detected by a client with a higher limit.
local highWaterMark = math.max(counter, top, tonumber(ARGV[5]), tonumber(ARGV[6]))
local remainingCount = math.floor(math.max(tonumber(ARGV[10]) - highWaterMark, 0) / stride)
if remainingCount < math.max(neededCount, 1) then return {EXHAUSTED, remainingCount} end

recordBounds(tonumber(ARGV[7]), tonumber(ARGV[8]))
if lost or counter < tonumber(ARGV[6]) then
  if clockAhead() then return clockAhead() end
  if requestedCount > 0 or capacity and not stored then return {LOST, capacity and 1 or 0, stored and 0 or 1} end
end

-- Close to the ceiling, wait for a part of the numbers rather than take them a few at a time.
local last = math.max(counter, tonumber(ARGV[5]))
local wait = math.ceil((last + math.min(requestedCount, 8192) - ceiling) / PER_MICROSECOND)
if wait > 0 then return {WAIT, wait} end

if requestedCount == 0 then
  redis.call('SET', KEYS[2], stored or '0', 'XX') -- fails where a reservation would
  return {ISSUED}
end

local keys, cacheLimit = math.min(math.floor(math.min(requestedCount, ceiling - last) / stride), remainingCount), 0
if capacity then
  cacheLimit = math.max(math.floor(boundedJump(last) / BLOCKS_IN_JUMP / stride), 1)
  keys = math.min(keys, math.max(cacheLimit, neededCount))
end
setCounter(last + keys * stride)
if KEYS[3] then redis.pcall('INCRBY', KEYS[3], text(keys)) end
return {ISSUED, last + 1, keys * stride, version, cacheLimit}
