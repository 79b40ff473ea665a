-- One target's buckets, pause and concurrency leases.
--
-- A claim takes its cost at once, even into debt, and notes the running total of all that has been taken.
-- Its turn comes when the debt up to that total is paid, so the whole fleet is served in order of arrival.
-- A claim that is withdrawn gives its cost back and leaves a gap in the total, which those ahead of it allow for.
local buckets, claim, leases, line, seen, gaps = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6]
local HOUR, LINE_LIFE, MOST_GAPS = 3600000, 1000, 1000
local PROBE_INTERVAL, HEADROOM = call.probe_interval, call.headroom
local TWO, FOUR, FIVE = '<dd', '<dddd', '<ddddd'

if call.op == 'renew' then
  keep(leases, call.id, call.lease)
  return
end

local FIELDS = {
  'c1', 'c2', 'c3', 'c4', -- the configured buckets
  'l1', 'l2', 'l3', 'l4', -- the learned ones
  'paused', 'probe', 'reported', 'taken',
  'h1', 'h2', 'h3', 'h4', -- use of a configured bucket that a lowered capacity has no room to show, and until when
  'l1_at', 'l2_at', 'l3_at', 'l4_at', -- when each was learned
}
local stored = redis.call('HMGET', buckets, unpack(FIELDS))
local paused, probe, reported = tonumber(stored[9]) or 0, tonumber(stored[10]) or 0, tonumber(stored[11]) or 0
---@type number[]
local taken = stored[12] and { struct.unpack(FOUR, stored[12]) } or { 0, 0, 0, 0 }
-- The four totals once this claim had taken its cost, and when that was.
---@type number[]|false
local place = redis.call('GET', claim)
place = place and { struct.unpack(FIVE, place) }

---@alias Meter {capacity: number, per_second: number, level: number, hidden: string?, learned_at: number?}

-- The level now of a bucket that had `level` at the time `at`.
---@param capacity number
---@param per_second number
---@param level number
---@param at number
---@return number
local function refilled(capacity, per_second, level, at)
  return math.min(capacity, level + math.max(0, now - at) * per_second / 1000)
end

-- What has been used stays used, but a lower capacity makes no new debt. Rust's Bucket::change_rate does the same.
---@param meter Meter
---@param old Meter
local function change_capacity(meter, old)
  local hidden, hidden_until = struct.unpack(TWO, old.hidden or struct.pack(TWO, 0, 0))
  local used = old.capacity - old.level + (now < hidden_until and hidden or 0)
  meter.level = math.max(meter.capacity - used, math.min(old.level, 0))
  local refilled_at = now + 1000 * math.min(used, old.capacity) / old.per_second
  meter.hidden = struct.pack(TWO, used - (meter.capacity - meter.level), math.max(hidden_until, refilled_at))
end

---@type table<integer, Meter>
local meters = {}
for i = 1, 4 do
  local meter = call.limits[i] ~= cjson.null and call.limits[i] or nil
  if meter and stored[i] then
    local capacity, per_second, level, at = struct.unpack(FOUR, stored[i])
    meter.level = refilled(capacity, meter.per_second, level, at)
    if capacity ~= meter.capacity then
      change_capacity(meter, { capacity = capacity, per_second = per_second, level = meter.level, hidden = stored[i + 12] })
    end
  end
  meters[i] = meter
end
for i = 5, 8 do
  local learned_at = tonumber(stored[i + 12]) or reported
  if stored[i] and now < learned_at + call.report_life then
    local capacity, per_second, level, at = struct.unpack(FOUR, stored[i])
    level = refilled(capacity, per_second, level, at)
    meters[i] = { capacity = capacity, per_second = per_second, level = level, learned_at = learned_at }
  end
end

-- What the claims behind this one have taken, and not given back.
---@return number[]
local function taken_behind()
  local behind = {}
  for i = 1, 4 do
    behind[i] = taken[i] - place[i]
  end
  if behind[1] > 0 then
    for _, gap in ipairs(redis.call('ZRANGEBYSCORE', gaps, '(' .. whole(place[1]), '+inf')) do
      local refund = { struct.unpack(FOUR, gap) }
      for i = 1, 4 do
        behind[i] = behind[i] - refund[i]
      end
    end
  end
  for i = 1, 4 do
    behind[i] = math.max(0, behind[i])
  end
  return behind
end

local function save()
  local totals, life = struct.pack(FOUR, unpack(taken, 1, 4)), math.max(HOUR, paused - now)
  local fields = { 'paused', whole(paused), 'probe', whole(probe), 'reported', whole(reported), 'taken', totals }
  for i, meter in pairs(meters) do
    fields[#fields + 1] = FIELDS[i]
    fields[#fields + 1] = struct.pack(FOUR, meter.capacity, meter.per_second, meter.level, now)
    if meter.hidden or meter.learned_at then
      fields[#fields + 1] = FIELDS[i + 12]
      fields[#fields + 1] = meter.hidden or whole(meter.learned_at)
    end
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
  if not place then
    return
  end
  redis.call('DEL', claim)
  -- A report on a later call has already counted this one.
  local is_news, was_sent = place[5] >= reported, call.refund[1] == 0
  for i, meter in pairs(meters) do
    if i <= 4 or is_news or not was_sent then
      meter.level = math.min(meter.capacity, meter.level + call.refund[(i - 1) % 4 + 1])
    end
  end
  if not was_sent then
    redis.call('ZADD', gaps, whole(place[1]), struct.pack(FOUR, unpack(call.refund)) .. call.id)
    redis.call('ZREMRANGEBYRANK', gaps, 0, -MOST_GAPS - 1)
    redis.call('PEXPIRE', gaps, HOUR)
  end
  local behind
  for i, report in ipairs(call.reported) do
    if was_sent and is_news and report ~= cjson.null then
      behind = behind or taken_behind()
      report.level = math.min(report.capacity, report.level - behind[i])
      report.learned_at = now
      meters[i + 4], reported = report, place[5]
    end
  end
  -- What a probe is told replaces the pause. A call that left before it can only lengthen it.
  local is_probe = place[5] == probe - PROBE_INTERVAL
  if call.pause > 0 then
    paused, probe = math.max(is_probe and 0 or paused, now + call.pause), now + PROBE_INTERVAL
  elseif call.succeeded and is_probe then
    paused = 0
  end
  save()
  return
end

-- Redis would cut a number's fraction off, so levels go as text.
---@param verdict string
---@param wait number
---@param not_taken number[]?
---@return table
local function answer(verdict, wait, not_taken)
  local levels = {}
  for i = 1, 4 do
    levels[i] = meters[i] and tostring(meters[i].level + (not_taken and not_taken[i] or 0)) or false
  end
  return { verdict, wait, levels }
end

if now < paused then
  if now < probe then
    return answer('paused', paused - now)
  end
  probe = now + PROBE_INTERVAL
  save()
end

local is_new, wait = not place, 0
if is_new then
  for i = 1, 4 do
    taken[i] = taken[i] + call.cost[i]
  end
  place = { taken[1], taken[2], taken[3], taken[4], now }
end
local behind_it = taken_behind()
for i, meter in pairs(meters) do
  local which = (i - 1) % 4 + 1
  local cost = i <= 4 and call.cost[which] or math.min(call.cost[which], meter.capacity)
  meter.level = meter.level - (is_new and cost or 0)
  local before_it = meter.level + cost + behind_it[which]
  local needed = math.min(meter.capacity, cost + (which > 1 and HEADROOM * meter.capacity or 0))
  wait = math.max(wait, math.ceil((needed - before_it - 1e-6) * 1000 / meter.per_second))
end
if is_new then
  if wait > call.max_wait then
    return answer('busy', wait, call.cost)
  end
  save()
  redis.call('SET', claim, struct.pack(FIVE, unpack(place)), 'PX', whole(HOUR + wait))
end
if wait > 0 then
  return answer('reserved', wait)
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
    return answer('busy', math.min(250, 20 + math.floor(40 * behind / call.concurrency)))
  end
  redis.call('ZREM', line, call.id)
  redis.call('ZREM', seen, call.id)
  keep(leases, call.id, call.lease)
end
return answer('now', 0)
