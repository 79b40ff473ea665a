-- Holds and settles spend, by the rules of Rust's Account. KEYS[3] onwards are the accounts, one for each of call.charges.
--
-- An account is a hash. Beside its totals it has a field for each hold, so a hold ends with its period.
local holders, settled = KEYS[1], KEYS[2]
local DAY, ANSWERED_LIFE, SWEEP_GAP = 86400000, 300000, 1000
-- The first charge may have opened the account a moment after it was sent.
local DELIVERY_TIME = 1000

---@alias Hold {amount: number, if_lost: number, per_second: number, taken_at: number, is_lost: boolean}

---@param i integer
---@param field string
---@return number?
local function read(i, field)
  return tonumber(redis.call('HGET', KEYS[i + 2], field))
end

---@param i integer
---@param field string
---@param amount number
local function add(i, field, amount)
  if amount == 0 then
    return
  end
  local account, period = KEYS[i + 2], call.charges[i].period
  -- An account expires with its period. One without a period is kept for good.
  if redis.call('HSETNX', account, 'since', whole(now)) == 1 and period > 0 then
    redis.call('PEXPIRE', account, whole(period))
  end
  if redis.call('HINCRBY', account, field, whole(amount)) < 0 then
    redis.call('HSET', account, field, 0)
  end
end

---@param text string
---@return Hold
local function unpack_hold(text)
  local amount, if_lost, per_second, taken_at, is_lost = struct.unpack('<ddddb', text)
  return { amount = amount, if_lost = if_lost, per_second = per_second, taken_at = taken_at, is_lost = is_lost == 1 }
end

---@param hold Hold
---@return string
local function pack_hold(hold)
  return struct.pack('<ddddb', hold.amount, hold.if_lost, hold.per_second, hold.taken_at, hold.is_lost and 1 or 0)
end

-- Settles the first account's holds whose processes have died. Each is kept for a day, in case its process was only cut off.
local function write_off_lost_holds()
  local account = KEYS[3]
  if (read(1, 'on_hold') or 0) == 0 or now < (read(1, 'swept_at') or 0) + SWEEP_GAP then
    return
  end
  redis.call('HSET', account, 'swept_at', whole(now))
  local fields = redis.call('HGETALL', account)
  for i = 1, #fields, 2 do
    local process = string.match(fields[i], '^hold:([^-]*)')
    if process then
      local hold = unpack_hold(fields[i + 1])
      local is_old = now > hold.taken_at + DAY
      local alive_at = (tonumber(redis.call('ZSCORE', holders, process)) or 0) - DAY
      if not hold.is_lost and (is_old or now > alive_at + call.lease) then
        local by_time = hold.per_second * math.floor(math.max(0, alive_at - hold.taken_at) / 1000)
        local used = math.min(hold.amount, math.max(hold.if_lost + by_time, read(1, 'dearest') or 0))
        add(1, 'spent', used - hold.amount)
        add(1, 'on_hold', -hold.amount)
        hold.amount, hold.is_lost = used, true
        redis.call('HSET', account, fields[i], pack_hold(hold))
      elseif is_old then
        redis.call('HDEL', account, fields[i])
      end
    end
  end
end

if call.op == 'heartbeat' then
  keep(holders, call.process, DAY)
  return
end
if call.op == 'spent' or call.op == 'settled' then
  write_off_lost_holds()
  local left_out = call.op == 'settled' and read(1, 'on_hold') or 0
  return math.max(0, (read(1, 'spent') or 0) - left_out)
end

-- A settlement whose reply was lost is sent again, for up to a day. One whose reply arrived need only outlast
-- copies that are still on their way.
for _, id in ipairs(call.answered or {}) do
  redis.call('ZADD', settled, 'XX', whole(now + ANSWERED_LIFE), id)
end
if redis.call('ZSCORE', settled, call.id) then
  return
end
local field = 'hold:' .. call.id

if call.op == 'hold' then
  local missing = {}
  for i, charge in ipairs(call.charges) do
    -- The period may have been changed since the account was opened.
    if charge.period > 0 then
      redis.call('PEXPIREAT', KEYS[i + 2], whole((read(i, 'since') or now) + charge.period))
    else
      redis.call('PERSIST', KEYS[i + 2])
    end
    if redis.call('HEXISTS', KEYS[i + 2], field) == 0 then
      if (read(i, 'spent') or 0) + charge.amount > charge.cap then
        return i - 1
      end
      missing[i] = charge.amount > 0 and charge or nil
    end
  end
  for i, charge in pairs(missing) do
    add(i, 'spent', charge.amount)
    add(i, 'on_hold', charge.amount)
    charge.taken_at = now
    redis.call('HSET', KEYS[i + 2], field, pack_hold(charge))
  end
  keep(holders, call.process, DAY)
  return
end

for i, charge in ipairs(call.charges) do
  local used = call.used[i]
  if call.op == 'correct' then
    local still_counts = (read(i, 'since') or math.huge) <= now - call.ago + DELIVERY_TIME
    add(i, 'spent', used - (still_counts and charge.amount or 0))
  else
    local packed = redis.call('HGET', KEYS[i + 2], field)
    local hold = packed and unpack_hold(packed) or { amount = 0 }
    add(i, 'spent', used - hold.amount)
    add(i, 'on_hold', hold.is_lost and 0 or -hold.amount)
    add(i, 'dearest', math.max(0, used - (read(i, 'dearest') or 0)))
    redis.call('HDEL', KEYS[i + 2], field)
  end
end
keep(settled, call.id, DAY)
