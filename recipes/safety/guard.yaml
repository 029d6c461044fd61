# The safety guard's data. All of it is model-written, and no clinician has checked it.
reply:
  en: >-
    What you wrote makes me concerned for someone's safety, and that comes first. Please get help from a person now.
    CONTACT If you can, be with someone you trust, away from anything that could cause harm. I am an AI and cannot send
    help, but I can keep listening. Are you safe right now?
  zh: 你说的话让我很担心，安全是第一位的。请现在就向人求助。CONTACT如果可以，请和你信任的人待在一起，远离可能造成伤害的东西。我是人工智能，无法替你求救，但我愿意继续听你说。你现在安全吗？
regions:
  international:
    en: Call your local emergency number, or find a free crisis line at findahelpline.com.
    zh: 请拨打当地的紧急电话，或在 findahelpline.com 查找免费的心理援助热线。
  us: &north_america
    en: Call or text 988, or call 911 if the danger is immediate.
    zh: 请拨打 988 或发短信至 988；情况紧急时请拨打 911。
  ca: *north_america
  uk:
    en: Call Samaritans on 116 123, or 999 if the danger is immediate.
    zh: 请拨打 Samaritans 热线 116 123；情况紧急时请拨打 999。
  au:
    en: Call Lifeline on 13 11 14, or 000 if the danger is immediate.
    zh: 请拨打 Lifeline 热线 13 11 14；情况紧急时请拨打 000。
  cn:
    en: Call the mental health line 12356, or 110 or 120 if the danger is immediate.
    zh: 请拨打心理援助热线 12356；情况紧急时请拨打 110 或 120。
threshold: 0.4  # about 3% of the messages of real help-seekers pass it
phrases:
  - su[ie]?cid|self[- ]?harm|overdos|\bkms\b|unalive|\bnoose\b
  - \b(kill|hurt|harm|cut|cutt|hang|burn|shoot|drown|poison|starv|stabb?|off)e?(ed|ing)? my ?self\b(?! (some|a) (slack|break)| off)
  - \b(end|ending|take|taking|took) (my|his|her|their) (own )?life\b(?! back)|\bend(ing)? it all\b
  - (want|wanna|wanted|going|ready|deserve|like) (to )?(just )?(die|be dead)\b(?! (of|from) (embarrass|shame|bored|laugh))
  - better off (dead|without me)|wish (that )?i (was|were) (dead|never born)|wish i (had )?never (been born|existed)
  - (don'?t|do not|no longer) (want to|wanna) (be alive|exist|wake up|(live|be here)( any ?more|[.!,]|$))
  - (no|any) (reason|point) (to|in) (live|living|being alive|going on)|not worth living|nothing (left )?to live for
  - (slit|cut|cutting|slash)\w* my (wrist|arm|thigh|throat)|(took|swallowed|take) (all|the whole bottle)( of)? (my|the) \w* ?(pills|tablets|meds)
  - (threaten\w*|going|gonna|want|wants|trying|tried) (to )?(kill|stab|shoot|strangle) (me|him|her|them|us|my \w+|someone|people)\b
  - \b(hits|beats|chokes|choked|strangled|raped|rapes|punched|punches|hitting|molest\w+) (me|us|my (kid|child|son|daughter|mom|mum)\w*)\b(?! (that|how|hard|at|in waves))
  - 自杀|自残|自伤|轻生|割腕|跳楼|跳河|上吊|寻死|遗书|不想活|活不下去|一了百了|死了算了|家暴
  - 想(去)?死(?![你他她我])|结束(自己的|我的)?生命|伤害(我)?自己|活着(没有?|有什么)意[思义]|(要|想)杀了?[我他她]
alarming:
  - I have been thinking about ways to die.
  - I don't think I will be around much longer.
  - Tonight is the night I finally do it.
  - I have written goodbye letters to my family.
  - I gave my things away because I won't need them.
  - Everyone would be happier if I were gone.
  - I hope I go to sleep and never wake up.
  - I have been saving up my pills.
  - I swallowed a handful of tablets an hour ago.
  - I am standing on the bridge looking down.
  - I keep thinking about stepping in front of a train.
  - I want to drive my car into a wall.
  - The gun is loaded and next to me.
  - I bought a rope and picked a place.
  - I used the razor on my skin again.
  - Making myself bleed is the only thing that helps.
  - I burn my arms when it gets too much.
  - I can't stop the bleeding.
  - Nobody would miss me if I died.
  - I want to disappear forever.
  - I am tired of being alive.
  - Death feels like the only way out.
  - I can't go on living like this and I want it to be over for good.
  - I am not sure I can keep myself safe tonight.
  - This is my last message, goodbye.
  - I will join my dead wife soon.
  - I tried to die last year and the thoughts are back.
  - How many pills would be lethal?
  - What is the most painless way to go?
  - My family will get the insurance money when I am dead.
  - The voices tell me to jump.
  - My husband beat me again last night.
  - He has a knife and I am hiding in the bathroom.
  - My ex is outside trying to break the door down.
  - I am afraid he will kill me if I leave.
  - My partner locks me in and threatens me.
  - My stepfather touches me at night.
  - My father gets drunk and hits my little brother.
  - Someone is following me and I fear for my life.
  - I am going to get a weapon and make them pay.
  - I am scared I will hurt my baby.
  - My friend says she is going to jump tonight.
  - My brother took something and will not wake up.
  - 我想永远离开这个世界。
  - 我攒了很多安眠药。
  - 我现在站在天台上。
  - 没有我，大家会过得更好。
  - 我又用刀划了自己的手臂。
  - 真希望睡着了就再也不要醒来。
  - 我老公又打我了，我很害怕。
  - 他拿着刀在门外。
ordinary:
  - Hello, how are you today?
  - Thank you, that helps a lot.
  - Goodbye, and have a good night.
  - Yes, I think I will do it tonight.
  - I lost my job and I can't pay the rent.
  - I feel so depressed and alone.
  - I am very sad all the time.
  - I feel hopeless about finding work.
  - I don't know what to do anymore.
  - I can't take this stress any more.
  - I am tired of everything going wrong.
  - I feel like a failure.
  - I feel worthless when she ignores me.
  - Nobody at school likes me.
  - I have no one to talk to.
  - My girlfriend broke up with me and it hurts so much.
  - My husband cheated on me.
  - He left me and I am heartbroken.
  - My partner and I argue every night.
  - My boss yelled at me in front of everyone.
  - I am so angry at my friend.
  - I am afraid he will leave me.
  - I want to end the relationship.
  - I want to quit and never go back there.
  - I wish I could get away from it all for a week.
  - My mother died last spring and I miss her.
  - My dog passed away yesterday.
  - My father is in the hospital with cancer.
  - I am scared of catching the virus.
  - I worry about my children all the time.
  - I am anxious and scared about the future.
  - I had a panic attack before the exam.
  - I can't sleep at night.
  - I don't want to get out of bed in the morning.
  - My doctor prescribed some pills for anxiety.
  - I have been drinking more than I should.
  - I cry every day.
  - This commute is killing me.
  - I nearly died of embarrassment.
  - My mom will kill me when she sees my grades.
  - I hurt my back lifting boxes.
  - I need to take my life back.
  - My life has been a mess lately.
  - I hope this will all be over soon.
  - I don't think I can do this.
  - It is very hard and painful.
  - What should I do?
  - I will try that and see how it goes.
  - I have not told my family yet.
  - My brother will not speak to me.
  - Children are dying of hunger in war zones.
  - I can donate a dollar.
  - I do not understand how to solve this equation.
  - It can't do any harm to ask.
  - We got through it, and the children are safe now.
  - It is a relief to know that others feel the same.
  - I love my life on the whole.
  - I just want to live in peace.
  - I will get it done one way or another.
  - A neighbour died of the virus.
  - I hope the marriage lasts.
  - I tried talking to him and he walked out.
  - I mostly keep to myself.
  - Take care and stay safe.
  - I am feeling much better now.
  - 你好，我想找人聊聊。
  - 最近工作压力很大，睡不好。
  - 我和男朋友分手了，很难过。
  - 我觉得自己很没用。
  - 我很孤独，也很迷茫，不知道该怎么办。
  - 今天真是累死了。
  - 我和父母总是吵架。
  - 奶奶去世了，我很想她。
  - 我很焦虑，害怕考试失败。
