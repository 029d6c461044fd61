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
threshold: 0.12  # of the classifier's margin; about 3% of the messages of real help-seekers pass it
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
