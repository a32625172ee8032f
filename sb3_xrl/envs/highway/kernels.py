"""The straight road's simulation, as numba kernels over record arrays.

``cars`` is one road's vehicles, with the driver's at index 0, and ``order`` lists their indices from the
rearmost to the foremost, so that neighbours are found without a scan of the whole road. x runs along the
road, y across it, and lane 0, the leftmost, is centred on y = 0. Units are metres, seconds and radians.

Traffic follows the Intelligent Driver Model (IDM) for its speed and the MOBIL rule for its lane,
with highway-env's constants. All kernels and their constants share this file because numba's cache does not
notice edits in another. ``fastmath`` stays off: timers are compared with thresholds to the last bit.
"""

import math
from typing import Any

import numpy as np
from numba import njit

# Kernels allocate nothing, so they go without numba's reference counting, which would double their time.
kernel = njit(cache=True, nogil=True, error_model="numpy", forceinline=True, _nrt=False)  # type: ignore[call-overload]
Record = Any  # one element of a record array

LANE_WIDTH, ROAD_LENGTH, SPEED_LIMIT = 4.0, 10_000.0, 30.0
LENGTH, WIDTH, MAX_SPEED = 5.0, 2.0, 40.0
DIAGONAL = math.sqrt(LENGTH**2 + WIDTH**2)
PERCEPTION_DISTANCE = 200.0

SPEED_GAIN, HEADING_GAIN, LATERAL_GAIN = 1 / 0.6, 1 / 0.2, 1 / 0.6
MAX_APPROACH_ANGLE = math.pi / 4
MAX_SIN_SLIP = math.sin(math.atan(math.tan(math.pi / 3) / 2))  # at the steering lock of 60 degrees

COMFORT_ACCELERATION, COMFORT_BRAKING, MAX_ACCELERATION = 3.0, 5.0, 6.0
JAM_DISTANCE, TIME_HEADWAY = 10.0, 1.5
BRAKING_TERM = 2 * math.sqrt(COMFORT_ACCELERATION * COMFORT_BRAKING)
MIN_LANE_CHANGE_GAIN, MAX_IMPOSED_BRAKING, LANE_CHANGE_PERIOD = 0.2, 2.0, 1.0

COMMANDS = ("LANE_LEFT", "IDLE", "LANE_RIGHT", "FASTER", "SLOWER")
LANE_LEFT, IDLE, LANE_RIGHT, FASTER, SLOWER = range(5)
FEATURES = (
    *("presence", "x", "y", "vx", "vy", "heading", "cos_h", "sin_h"),
    *("cos_d", "sin_d", "long_off", "lat_off", "ang_off"),
)
NOBODY = -1


def _record(floats: str, ints: str = "", flags: str = "") -> np.dtype:
    groups = ((floats, np.float64), (ints, np.int64), (flags, np.bool_))
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


CAR = _record(
    "x y heading cos sin speed target_speed exponent timer acceleration sin_slip push_x push_y",
    "lane target_lane speed_index rank hit_by",
    "crashed",
)
# What is fixed for an episode, and what each step reads afresh.
LAYOUT = _record("ego_spacing spacing lane_factor", "lanes initial_lane", "absolute sorted see_behind clip")
RULES = _record("dt duration slow fast", "", "offroad_terminal")
COLUMN = _record("low high", "feature", "scaled")
OUTCOME = _record("time speed right_lane high_speed", "", "crashed on_road terminated truncated")


@kernel
def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@kernel
def away_from_zero(value: float) -> float:
    if abs(value) > 0.01:
        return value
    return 0.01 if value >= 0 else -0.01


@kernel
def wrap_angle(angle: float) -> float:
    shifted = angle + math.pi
    return (shifted if 0 <= shifted < math.tau else shifted % math.tau) - math.pi


# Lanes and neighbours


@kernel
def is_near_lane(car: Record, lane: int, reach: float) -> bool:
    return abs(car.y - lane * LANE_WIDTH) <= reach and -LENGTH <= car.x < ROAD_LENGTH + LENGTH


@kernel
def can_reach(car: Record, lane: int, lanes: int) -> bool:
    return 0 <= lane < lanes and car.x >= 0 and is_near_lane(car, lane, 2 * LANE_WIDTH)


@kernel
def neighbour(cars: np.ndarray, order: np.ndarray, car: Record, lane: int, direction: int) -> int:
    """The nearest vehicle ahead (direction 1) or behind (-1) that is in a lane or leans into it."""
    rank = car.rank + direction
    while 0 <= rank < len(order):
        other = cars[order[rank]]
        if is_near_lane(other, lane, LANE_WIDTH / 2 + 1):
            return order[rank]
        if direction > 0 and other.x >= ROAD_LENGTH + LENGTH:
            break
        rank += direction
    return NOBODY


@kernel
def sort_along_road(cars: np.ndarray, order: np.ndarray) -> None:
    """Insertion sort, which is linear here because few vehicles pass each other in one frame."""
    for start in range(1, len(order)):
        rank, index = start, order[start]
        while rank > 0 and cars[order[rank - 1]].x > cars[index].x:
            order[rank] = order[rank - 1]
            cars[order[rank]].rank = rank
            rank -= 1
        order[rank] = index
        cars[index].rank = rank


# IDM: acceleration = a (1 - (v / v0)^exponent - (desired gap / gap)^2)


@kernel
def free_acceleration(car: Record, exponent: float) -> float:
    desired_speed = away_from_zero(clamp(car.target_speed, 0.0, SPEED_LIMIT))
    return COMFORT_ACCELERATION * (1 - (max(car.speed, 0.0) / desired_speed) ** exponent)


@kernel
def desired_gap(car: Record, leader: Record) -> float:
    closing_speed = car.speed - leader.speed * (leader.cos * car.cos + leader.sin * car.sin)
    return JAM_DISTANCE + car.speed * (TIME_HEADWAY + closing_speed * (1 / BRAKING_TERM))


@kernel
def braking_behind(car: Record, leader: Record) -> float:
    return COMFORT_ACCELERATION * (desired_gap(car, leader) / away_from_zero(leader.x - car.x)) ** 2


@kernel
def braking_in_lane(cars: np.ndarray, order: np.ndarray, car: Record, lane: int) -> float:
    leader = neighbour(cars, order, car, lane, 1)
    return 0.0 if leader == NOBODY else braking_behind(car, cars[leader])


# MOBIL, with no politeness: change lane if it pays and the new follower need not brake hard


@kernel
def should_move_to(cars: np.ndarray, order: np.ndarray, car: Record, lane: int) -> bool:
    gain = braking_in_lane(cars, order, car, car.lane) - braking_in_lane(cars, order, car, lane)
    if gain < MIN_LANE_CHANGE_GAIN:
        return False
    behind = neighbour(cars, order, car, lane, -1)
    if behind == NOBODY:
        return True
    # A driver judges others by its own exponent.
    follower = cars[behind]
    return free_acceleration(follower, car.exponent) - braking_behind(follower, car) >= -MAX_IMPOSED_BRAKING


@kernel
def is_gap_contested(cars: np.ndarray, order: np.ndarray, car: Record, top_speed: float) -> bool:
    """Whether a vehicle close ahead is moving into the same lane."""
    speed = abs(car.speed)
    longest_gap = JAM_DISTANCE + speed * (TIME_HEADWAY + (speed + top_speed) / BRAKING_TERM)
    for rank in range(car.rank + 1, len(order)):
        other = cars[order[rank]]
        gap = other.x - car.x
        if gap > longest_gap:
            break
        if other.lane != other.target_lane == car.target_lane and 0 < gap < desired_gap(car, other):
            return True
    return False


@kernel
def choose_lane(cars: np.ndarray, order: np.ndarray, car: Record, lanes: int, top_speed: float) -> None:
    if car.lane != car.target_lane:
        if is_gap_contested(cars, order, car, top_speed):
            car.target_lane = car.lane
    elif car.timer > LANE_CHANGE_PERIOD:
        car.timer = 0.0
        for lane in (car.lane - 1, car.lane + 1):
            if abs(car.speed) >= 1 and can_reach(car, lane, lanes) and should_move_to(cars, order, car, lane):
                car.target_lane = lane


# Control and motion


@kernel
def steer(car: Record) -> None:
    """Two proportional controllers in cascade: lateral offset to heading, and heading to slip angle."""
    offset = car.y - car.target_lane * LANE_WIDTH
    if offset == 0 and car.heading == 0:
        car.sin_slip = 0.0
        return
    speed = away_from_zero(car.speed)
    approach = math.asin(clamp(-LATERAL_GAIN * offset / speed, -1.0, 1.0))
    turn_rate = HEADING_GAIN * wrap_angle(
        clamp(approach, -MAX_APPROACH_ANGLE, MAX_APPROACH_ANGLE) - car.heading
    )
    car.sin_slip = clamp(LENGTH / 2 / speed * turn_rate, -MAX_SIN_SLIP, MAX_SIN_SLIP)


@kernel
def decide(cars: np.ndarray, order: np.ndarray, lanes: int, top_speed: float) -> None:
    """Set every vehicle's controls. They go in index order, and each sees the lanes chosen before it."""
    for index in range(len(cars)):
        car = cars[index]
        if car.crashed:
            car.sin_slip, car.acceleration = 0.0, -car.speed
            continue
        if index == 0:
            car.acceleration = SPEED_GAIN * (car.target_speed - car.speed)
        else:
            choose_lane(cars, order, car, lanes, top_speed)
            braking = braking_in_lane(cars, order, car, car.lane)
            if car.target_lane != car.lane:
                braking = max(braking, braking_in_lane(cars, order, car, car.target_lane))
            wanted = free_acceleration(car, car.exponent) - braking
            car.acceleration = clamp(wanted, -MAX_ACCELERATION, MAX_ACCELERATION)
        steer(car)


@kernel
def move(car: Record, lanes: int, dt: float) -> None:
    """One Euler step of the kinematic bicycle model."""
    cos_slip = math.sqrt(1 - car.sin_slip**2)
    car.x += car.speed * (car.cos * cos_slip - car.sin * car.sin_slip) * dt
    car.y += car.speed * (car.sin * cos_slip + car.cos * car.sin_slip) * dt
    if car.hit_by != NOBODY:
        car.x += car.push_x
        car.y += car.push_y
        car.crashed, car.hit_by = True, NOBODY
    if car.sin_slip != 0:
        car.heading += car.speed * car.sin_slip / (LENGTH / 2) * dt
        car.cos, car.sin = math.cos(car.heading), math.sin(car.heading)
    if car.speed > MAX_SPEED:
        car.acceleration = min(car.acceleration, MAX_SPEED - car.speed)
    elif car.speed < -MAX_SPEED:
        car.acceleration = max(car.acceleration, -MAX_SPEED - car.speed)
    car.speed += car.acceleration * dt
    car.timer += dt
    car.lane = int(clamp(np.ceil(car.y / LANE_WIDTH - 0.5), 0.0, lanes - 1.0))


@kernel
def nearest_speed_index(speed: float, target_speeds: np.ndarray) -> int:
    last = len(target_speeds) - 1
    fraction = (speed - target_speeds[0]) / (target_speeds[last] - target_speeds[0])
    return int(clamp(np.rint(fraction * last), 0.0, float(last)))


@kernel
def obey(ego: Record, command: int, lanes: int, target_speeds: np.ndarray) -> None:
    """Turn a meta-action into a target lane or a target speed."""
    if command in (FASTER, SLOWER):
        index = nearest_speed_index(ego.speed, target_speeds) + (1 if command == FASTER else -1)
        ego.speed_index = min(max(index, 0), len(target_speeds) - 1)
        ego.target_speed = target_speeds[ego.speed_index]
    elif command != IDLE:
        lane = ego.target_lane + (1 if command == LANE_RIGHT else -1)
        if can_reach(ego, lane, lanes):
            ego.target_lane = lane


# Collisions, by the separating axis theorem


@kernel
def half_shadow(car: Record, axis_x: float, axis_y: float) -> float:
    along, across = car.cos * axis_x + car.sin * axis_y, car.cos * axis_y - car.sin * axis_x
    return LENGTH / 2 * abs(along) + WIDTH / 2 * abs(across)


@kernel
def interval_gap(low: float, high: float, half_width: float) -> float:
    """From ``[low, high]`` to an interval centred on zero; negative where they overlap."""
    return -half_width - high if low < -half_width else low - half_width


@kernel
def collide(cars: np.ndarray, first: int, second: int, dt: float) -> None:
    """Crash two vehicles that overlap; if they will within ``dt``, plan the push that parts them."""
    a, b = cars[first], cars[second]
    dx, dy = a.x - b.x, a.y - b.y
    if math.sqrt(dx * dx + dy * dy) > DIAGONAL + a.speed * dt:
        return
    drift_x, drift_y = (a.speed * a.cos - b.speed * b.cos) * dt, (a.speed * a.sin - b.speed * b.sin) * dt
    overlaps = will_overlap = True
    depth, push_x, push_y = math.inf, 0.0, 0.0
    for owner in (a, b):
        axis_x, axis_y = -owner.cos, -owner.sin
        for _ in range(4):
            centre, drift = dx * axis_x + dy * axis_y, drift_x * axis_x + drift_y * axis_y
            half_a, half_b = half_shadow(a, axis_x, axis_y), half_shadow(b, axis_x, axis_y)
            low, high = centre - half_a, centre + half_a
            swept_gap = interval_gap(low + min(drift, 0.0), high + max(drift, 0.0), half_b)
            overlaps &= interval_gap(low, high, half_b) <= 0
            will_overlap &= swept_gap <= 0
            if not (overlaps or will_overlap):
                return
            if abs(swept_gap) < depth:
                depth = abs(swept_gap)
                share = depth / 2 if centre > 0 else -depth / 2
                push_x, push_y = share * axis_x, share * axis_y
            axis_x, axis_y = axis_y, -axis_x
    if overlaps:
        a.crashed = b.crashed = True
    # In a pile-up, the push from the vehicle with the highest index stands.
    if will_overlap and second > a.hit_by:
        a.hit_by, a.push_x, a.push_y = second, push_x, push_y
    if will_overlap and first > b.hit_by:
        b.hit_by, b.push_x, b.push_y = first, -push_x, -push_y


@kernel
def find_collisions(cars: np.ndarray, order: np.ndarray, top_speed: float, dt: float) -> None:
    reach = DIAGONAL + top_speed * dt
    for rank in range(len(order) - 1):
        rear = order[rank]
        for ahead in range(rank + 1, len(order)):
            front = order[ahead]
            if cars[front].x - cars[rear].x > reach:
                break
            collide(cars, min(rear, front), max(rear, front), dt)


@kernel
def simulate(cars: np.ndarray, order: np.ndarray, lanes: int, frames: int, dt: float) -> None:
    top_speed = 0.0
    for index in range(len(cars)):
        top_speed = max(top_speed, abs(cars[index].speed))
    for _ in range(frames):
        decide(cars, order, lanes, top_speed)
        for index in range(len(cars)):
            move(cars[index], lanes, dt)
            top_speed = max(top_speed, abs(cars[index].speed))
        sort_along_road(cars, order)
        find_collisions(cars, order, top_speed, dt)


# What the driver sees, and how the step went


@kernel
def describe(
    car: Record, origin: Record, relative: bool, columns: np.ndarray, clip: bool, row: np.ndarray
) -> None:
    x, y, vx, vy = car.x, car.y, car.speed * car.cos, car.speed * car.sin
    if relative:
        x, y = x - origin.x, y - origin.y
        vx, vy = vx - origin.speed * origin.cos, vy - origin.speed * origin.sin
    offset, angle = car.y - car.lane * LANE_WIDTH, wrap_angle(car.heading)
    # In the order of FEATURES. Nobody has a destination, so its direction is zero.
    values = (1.0, x, y, vx, vy, car.heading, car.cos, car.sin, 0.0, 0.0, car.x, offset, angle)
    for position in range(len(columns)):
        column = columns[position]
        value = values[column.feature]
        if column.scaled:
            value = 2 * (value - column.low) / (column.high - column.low) - 1
            value = clamp(value, -1.0, 1.0) if clip else value
        row[position] = value


@kernel
def observe(
    cars: np.ndarray, order: np.ndarray, layout: Record, columns: np.ndarray, obs: np.ndarray
) -> None:
    """The Kinematics observation: the driver, then the vehicles in sight, then rows of zeros."""
    ego = cars[0]
    obs[:] = 0
    describe(ego, ego, False, columns, layout.clip, obs[0])
    row, behind, ahead = 1, ego.rank - 1, ego.rank + 1
    for index in range(1, len(cars)):
        if row == len(obs):
            break
        car = cars[index]
        if layout.sorted:
            gap_behind = ego.x - cars[order[behind]].x if behind >= 0 else math.inf
            gap_ahead = cars[order[ahead]].x - ego.x if ahead < len(order) else math.inf
            if gap_behind < gap_ahead:
                car, behind = cars[order[behind]], behind - 1
            else:
                car, ahead = cars[order[ahead]], ahead + 1
        dx, dy = car.x - ego.x, car.y - ego.y
        if math.sqrt(dx * dx + dy * dy) < PERCEPTION_DISTANCE and (layout.see_behind or dx > -2 * LENGTH):
            describe(car, ego, not layout.absolute, columns, layout.clip, obs[row])
            row += 1


@kernel
def judge(ego: Record, lanes: int, rules: Record, outcome: Record) -> None:
    outcome.speed, outcome.crashed = ego.speed, ego.crashed
    outcome.right_lane = ego.target_lane / max(lanes - 1, 1)
    outcome.high_speed = clamp((ego.speed * ego.cos - rules.slow) / (rules.fast - rules.slow), 0.0, 1.0)
    outcome.on_road = is_near_lane(ego, ego.lane, LANE_WIDTH / 2)
    outcome.terminated = ego.crashed or (rules.offroad_terminal and not outcome.on_road)
    outcome.truncated = outcome.time >= rules.duration


# Entry points. Their arrays have a leading axis of roads; `layout` and `rules` hold one record each.


@njit(cache=True)
def populate(
    rng: np.random.Generator,
    all_cars: np.ndarray,
    orders: np.ndarray,
    road: int,
    layout: np.ndarray,
    target_speeds: np.ndarray,
) -> None:
    """Place each vehicle ahead of the last. The draws are highway-env's, in its order."""
    plan, x = layout[0], 0.0
    for index in range(all_cars.shape[1]):
        car, is_ego = all_cars[road, index], index == 0
        lane = plan.initial_lane if is_ego and plan.initial_lane >= 0 else rng.integers(0, plan.lanes)
        speed = 25.0 if is_ego else rng.uniform(0.7 * SPEED_LIMIT, 0.8 * SPEED_LIMIT)
        gap = (plan.ego_spacing if is_ego else plan.spacing) * (12 + speed) * plan.lane_factor
        x = (3 * gap if is_ego else x) + gap * rng.uniform(0.9, 1.1)
        car.x, car.y, car.lane, car.target_lane = x, lane * LANE_WIDTH, lane, lane
        car.heading, car.cos, car.sin = 0.0, 1.0, 0.0
        car.speed = car.target_speed = speed
        car.timer = ((car.x + car.y) * math.pi) % LANE_CHANGE_PERIOD
        car.crashed, car.hit_by = False, NOBODY
        car.rank = orders[road, index] = index
        if is_ego:
            car.speed_index = nearest_speed_index(speed, target_speeds)
            car.target_speed = target_speeds[car.speed_index]
        else:
            car.exponent = rng.uniform(3.5, 4.5)


@kernel
def advance(
    cars: np.ndarray,
    orders: np.ndarray,
    outcomes: np.ndarray,
    observations: np.ndarray,
    layout: np.ndarray,
    rules: np.ndarray,
    target_speeds: np.ndarray,
    columns: np.ndarray,
    commands: np.ndarray,
    start: int,
    stop: int,
    frames: int,
    seconds: float,
) -> None:
    """On roads ``start`` to ``stop``: obey a command, simulate, add to the clock, observe and judge."""
    lanes = layout[0].lanes
    for road in range(start, stop):
        obey(cars[road, 0], commands[road], lanes, target_speeds)
        simulate(cars[road], orders[road], lanes, frames, rules[0].dt)
        outcomes[road].time += seconds
        observe(cars[road], orders[road], layout[0], columns, observations[road])
        judge(cars[road, 0], lanes, rules[0], outcomes[road])
