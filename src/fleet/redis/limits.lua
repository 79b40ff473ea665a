-- One target's buckets, pause and concurrency leases.
--
-- A claim takes its cost at once, even into debt, and is told when the debt before it will be paid.
-- That serves the whole fleet in order of arrival, and nobody polls for a bucket.
local buckets, claims, leases, line, seen = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local HOUR, PROBE_INTERVAL, LINE_LIFE, HEADROOM = 3600000, 300000, 1000, 0.03
local PACKING = '<dddd'

if call.op == 'renew' then
  keep(leases, call.id, call.lease)
  return
end

-- Fields c1 to c4 are the configured buckets and l1 to l4 the learned ones.
local FIELDS = { 'c1', 'c2', 'c3', 'c4', 'l1', 'l2', 'l3', 'l4', 'paused', 'probe' }
local stored = redis.call('HMGET', buckets, unpack(FIELDS))
local paused, probe = tonumber(stored[9]) or 0, tonumber(stored[10]) or 0

---@type table<integer, {capacity: number, per_second: number, level: number}>
local meters = {}
for i = 1, 8 do
  local meter = i <= 4 and call.limits[i] ~= cjson.null and call.limits[i] or nil
  if stored[i] and (meter or i > 4) then
    local capacity, per_second, level, at = struct.unpack(PACKING, stored[i])
    meter = meter or { capacity = capacity, per_second = per_second }
    meter.level = math.min(meter.capacity, level + math.max(0, now - at) * meter.per_second / 1000)
  end
  meters[i] = meter
end

local function save()
  local fields, life = { 'paused', whole(paused), 'probe', whole(probe) }, math.max(HOUR, paused - now)
  for i, meter in pairs(meters) do
    fields[#fields + 1] = FIELDS[i]
    fields[#fields + 1] = struct.pack(PACKING, meter.capacity, meter.per_second, meter.level, now)
    life = math.max(life, (meter.capacity - meter.level) * 1000 / meter.per_second)
  end
  redis.call('HSET', buckets, unpack(fields))
  redis.call('PEXPIRE', buckets, whole(math.min(life, 24 * 366 * HOUR)))
end

if call.op == 'settle' then
  if call.concurrency > 0 then
    for _, key in ipairs({ leases, line, seen }) do
      redis.call('ZREM', key, call.id)
    end
  end
  local turn = tonumber(redis.call('ZSCORE', claims, call.id))
  if not turn then
    return
  end
  redis.call('ZREM', claims, call.id)
  for i, meter in pairs(meters) do
    meter.level = math.min(meter.capacity, meter.level + call.refund[(i - 1) % 4 + 1])
  end
  for i, report in ipairs(call.reported) do
    if report ~= cjson.null then
      -- A report cannot know of claims made since, so it only ever lowers a level.
      report.level = math.min(report.level, report.capacity, meters[i + 4] and meters[i + 4].level or math.huge)
      meters[i + 4] = report
    end
  end
  if call.pause > 0 then
    paused, probe = math.max(paused, now + call.pause), now + PROBE_INTERVAL
  elseif call.succeeded and turn - HOUR == probe - PROBE_INTERVAL and paused - now > PROBE_INTERVAL then
    paused = 0
  end
  save()
  return
end

if now < paused then
  if now < probe then
    return { 'paused', paused - now }
  end
  probe = now + PROBE_INTERVAL
  save()
end

local turn = tonumber(redis.call('ZSCORE', claims, call.id))
local wait = turn and turn - HOUR - now or 0
if not turn then
  for i, meter in pairs(meters) do
    local which = (i - 1) % 4 + 1
    local needed = math.min(meter.capacity, call.cost[which] + (which > 1 and HEADROOM * meter.capacity or 0))
    wait = math.max(wait, math.ceil((needed - meter.level - 1e-6) * 1000 / meter.per_second))
    meter.level = meter.level - call.cost[which]
  end
  if wait > call.max_wait then
    return { 'busy', wait }
  end
  save()
  keep(claims, call.id, HOUR + wait)
end
if wait > 0 then
  return { 'reserved', wait }
end

if call.concurrency > 0 and not redis.call('ZSCORE', leases, call.id) then
  redis.call('ZREMRANGEBYSCORE', leases, '-inf', whole(now))
  for _, gone in ipairs(redis.call('ZRANGEBYSCORE', seen, '-inf', whole(now))) do
    redis.call('ZREM', line, gone)
  end
  redis.call('ZADD', line, 'NX', time[1] .. string.format('%06d', time[2]), call.id)
  redis.call('PEXPIRE', line, LINE_LIFE)
  local behind = redis.call('ZRANK', line, call.id) + redis.call('ZCARD', leases) - call.concurrency
  if behind >= 0 then
    keep(seen, call.id, LINE_LIFE)
    return { 'busy', math.min(250, 20 + math.floor(40 * behind / call.concurrency)) }
  end
  redis.call('ZREM', line, call.id)
  redis.call('ZREM', seen, call.id)
  keep(leases, call.id, call.lease)
end
return { 'now', 0 }
